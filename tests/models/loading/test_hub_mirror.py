"""Downloading from a mirror of the Hub."""

from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from attriflow import AttriflowError
from attriflow.models.loading.hub import locate

FILES = ["1_Pooling/config.json", "config.json", "model.safetensors", "onnx/config.json", "pytorch_model.bin"]
FILES += ["eval_results.json", "trainer_state.json"]


@pytest.mark.parametrize("status", [404, 403])
def test_only_a_missing_listing_is_made_up_for_file_by_file(tmp_path, monkeypatch, status):
    def no_listing(*arguments, **options):
        url = SimpleNamespace(path="/api/models/a/b/tree/main")
        cause = HfHubHTTPError("no", response=SimpleNamespace(status_code=status, url=url, headers={}, request=None))
        raise LocalEntryNotFoundError("no") from cause

    def download(name, file, **options):
        fetched.append(file)
        return tmp_path / file

    fetched, described = [], SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in FILES])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", no_listing)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda name, revision: described)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if status == 404:
        assert locate("a/b") == tmp_path and fetched == FILES[:3]
    else:
        with pytest.raises(AttriflowError, match="Cannot download"):
            locate("a/b")
        assert not fetched
