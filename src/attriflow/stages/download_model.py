"""Fetch a model and record its revision, so that later jobs need no network."""

import shutil
from pathlib import Path

from attriflow.data.download import download_file
from attriflow.errors import AttriflowError
from attriflow.files import sha256_file, write_json
from attriflow.models.adapters import is_adapter, read_card
from attriflow.models.hub import BUILT_LOCALLY, locate, revision_of
from attriflow.stages.runner import Run


def run(job: Run) -> None:
    local, trusted = job.job.local, job.spec.get("trust_remote_code", False)
    name, revision, adapter = local["id"], job.spec.get("revision"), local["adapter"] and locate(local["adapter"])
    folder = None if name.startswith(BUILT_LOCALLY) else locate(name, revision, with_code=trusted)
    if folder and not adapter and is_adapter(folder) and not (folder / "config.json").exists():
        adapter, card = folder, read_card(folder)
        name, folder = card["base"], locate(card["base"], card["revision"], with_code=trusted)
    if folder and not any(folder.glob("*.safetensors")):
        raise AttriflowError(f"'{name}' has no safetensors weights, and pickled ones are not loaded. Convert it.")
    if adapter:
        (job.out / "adapter").mkdir()
        for file in Path(adapter).iterdir():
            if file.name.startswith(("adapter_", "attriflow")) and file.suffix in (".json", ".safetensors"):
                shutil.copyfile(file, job.out / "adapter" / file.name)
    if url := job.spec.get("checkpoint_url"):
        download_file(url, job.out / f"checkpoint{Path(url).suffix}")
    model = {"id": name, "revision": folder and revision_of(folder), "trust_remote_code": trusted}
    model |= {"folder": folder and str(folder.resolve()), "checkpoint": local["checkpoint"]}
    model["checkpoint_sha256"] = local["checkpoint"] and sha256_file(Path(local["checkpoint"]))
    write_json(job.out / "model.json", model)
    job.facts["model_revision"] = model["revision"]
