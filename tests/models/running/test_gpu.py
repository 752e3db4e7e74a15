"""What must hold on a GPU, as far as a machine without one can tell."""

import json
import os
import shutil
import subprocess
import sys
import warnings

import gpu_check
import mocks
import numpy as np
import pytest
import tiny
import torch
from stand_in_gpu import stand_in_gpu

import attriflow
from attriflow.errors import NotRepeatableWarning
from attriflow.models.config import Finetune
from attriflow.models.running import devices
from attriflow.models.running.runtime import replaced
from attriflow.models.training import lora
from attriflow.models.training.loop import train

TRAIN_ON_FAKED_CUDA = """
import sys, tiny, torch, transformers, attriflow
from attriflow.models.config import Finetune
from attriflow.models.training.lora import finetune

clf = attriflow.load_text_classifier(sys.argv[1], prompt=tiny.PROMPT, labels=tiny.LABELS, device="cpu")
transformers.PreTrainedModel.device = property(lambda self: torch.device("cuda"))
torch.cuda.get_device_capability = lambda device=None: (9, 0)
print("losses", len(finetune(clf, tiny.TEXTS, [0, 1, 0, 1, 0], Finetune(), 0)))
"""


def test_training_on_a_faked_cuda_device_asks_nothing_of_the_network(models, tmp_path):
    with mocks.serving(mocks.Hub({})) as hub:
        environment = os.environ | hub.environment(tmp_path) | {"USE_HUB_KERNELS": "YES"}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-c", TRAIN_ON_FAKED_CUDA, tiny.text_folder(models, "llama")]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert hub.requests == []
    assert "losses 1" in done.stdout, done.stderr


@pytest.mark.parametrize("kernel", ["kernels-community/flash-attn2", "flash_attention_2"])
def test_a_config_cannot_ask_for_a_kernel_from_the_hub(load, models, tmp_path, kernel):
    folder = shutil.copytree(tiny.text_folder(models, "llama"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": kernel}))
    clf = attriflow.load_text_classifier(folder, prompt=tiny.PROMPT, labels=tiny.LABELS, device="cpu")
    np.testing.assert_array_equal(clf.logits(tiny.TEXTS), load().logits(tiny.TEXTS))


def test_the_stand_in_gpu_refuses_what_cuda_would():
    with stand_in_gpu() as device:
        there, here = torch.ones(3, device=device) * 2, torch.from_numpy(np.ones(3))
        assert (there.device, there.cpu().device.index, here.to(device).device) == (device, None, device)
        assert (there + here.to(device)).cpu().numpy().tolist() == [3, 3, 3]
        for fault in (lambda: there + here, lambda: there * torch.ones(3), there.numpy, lambda: here[there > 0]):
            with pytest.raises((RuntimeError, TypeError), match="stand-in GPU"):
                fault()


def test_the_gpu_check_passes_on_the_stand_in():
    with stand_in_gpu() as device:
        check = gpu_check.Check(device, real_sizes=False).run()
    assert check.failures == {}
    ran = {work for (_, work), outcome in check.outcomes.items() if outcome == "ok"}
    assert {*gpu_check.built_in("text"), *gpu_check.built_in("image"), "training (lora)", "training (whole)"} <= ran


def test_the_gpu_check_notices_a_tensor_left_on_the_cpu(models, monkeypatch, tmp_path):
    eye = torch.eye
    monkeypatch.setattr(torch, "eye", lambda size, **_: eye(size))
    with stand_in_gpu() as device:
        check = gpu_check.Check(device, real_sizes=False)
        check.image_model(gpu_check.load_config(gpu_check.PAPERS / "omenn.yaml"), "test_vit")
    assert {work for _, work in check.failures} == {"rollout", "chefer", "chefer_lrp"}


@pytest.mark.parametrize(("family", "billions"), [("llama", 3.21), ("qwen3", 4.02), ("mistral", 7.25), ("phi3", 14.66)])
def test_the_gpu_check_has_the_real_models_sizes(family, billions):
    with torch.device("meta"):
        assert gpu_check.real_network(family, torch.bfloat16).num_parameters() / 1e9 == pytest.approx(
            billions, abs=0.01
        )


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        (None, "no NVIDIA driver.*needs driver 580"),
        ("550.54", "driver is 550.54.*TORCH=2.9"),
        ("580.1", "driver 580.1"),
    ],
)
def test_missing_cuda_names_the_driver(load, monkeypatch, driver, message):
    monkeypatch.setattr(devices, "driver_version", lambda: driver)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(attriflow.AttriflowError, match=message):
        load(device="cuda")


def test_training_demands_deterministic_kernels_or_says_that_it_has_none():
    def run(scatters):
        demanded = []
        with stand_in_gpu() as device:
            torch.manual_seed(0)
            model = torch.nn.Linear(2, 1).to(device)

            def loss(rows):
                demanded.append(torch.are_deterministic_algorithms_enabled())
                if scatters:  # Torch has no deterministic kernel for this on any device.
                    torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
                return model(torch.ones(len(rows), 2, device=device)).sum() ** 2

            return train(model, loss, [1] * 4, Finetune(batch_size=2), 0), demanded

    with warnings.catch_warnings():
        warnings.simplefilter("error", NotRepeatableWarning)
        expected, demanded = run(scatters=False)
    assert demanded == [True, True] and not torch.are_deterministic_algorithms_enabled()
    with pytest.warns(NotRepeatableWarning, match="not deterministic.*put_"):
        assert run(scatters=True) == (expected, [True, False, False])


def small_device(clf, monkeypatch, rows):
    """Returns the sizes of the batches that did not fit."""
    forward, refused = clf.forward, []

    def limited(batch, *rest, **more):
        if len(batch) > rows:
            refused.append(len(batch))
            raise torch.OutOfMemoryError
        return forward(batch, *rest, **more)

    monkeypatch.setattr(clf, "forward", limited)
    return refused


@pytest.mark.parametrize("method", ["omenn", "integrated_gradients", "dmdintel"])
def test_a_batch_size_that_ran_out_of_memory_is_not_tried_again(load, monkeypatch, method):
    clf, texts = load("gpt2"), [f"the {word} was great" for word in tiny.FILLER]
    if method != "integrated_gradients":  # Its batches hold one text's steps, so more texts would not enlarge them.
        texts *= 3
    clf.share_beginnings, options = False, {"layer": 2} if method == "dmdintel" else {}
    expected = attriflow.explain(clf, texts, method=method, options=options)
    refused = small_device(clf, monkeypatch, 3)
    found = attriflow.explain(clf, texts, method=method, options=options)
    np.testing.assert_allclose([e.scores for e in found], [e.scores for e in expected], atol=1e-3)
    failures = len(refused)
    attriflow.explain(clf, texts, method=method, options=options)
    assert 0 < failures == len(refused) <= 8


def test_training_goes_on_with_smaller_passes_and_the_same_losses(load, monkeypatch):
    data, settings = (tiny.TEXTS * 8, [0, 1] * 20), Finetune(learning_rate=1e-2)
    expected = lora.finetune(load(dtype="float64", layers=2), *data, settings, 0)
    clf = load(dtype="float64", layers=2)
    refused = small_device(clf, monkeypatch, 4)
    with pytest.warns(NotRepeatableWarning, match="ran out of memory"):
        np.testing.assert_allclose(lora.finetune(clf, *data, settings, 0), expected, atol=1e-5)
    assert len(refused) == 2


@pytest.mark.parametrize("method", ["omenn", "gradient_x_input", "integrated_gradients", "occlusion"])
def test_every_method_runs_without_tf32_whatever_the_caller_has_set(load, method):
    backends, clf, seen = torch.backends, load(), set()
    operations = (backends.cudnn.conv, backends.cuda.matmul)
    clf.model.model.norm.register_forward_hook(lambda *_: seen.update(one.fp32_precision for one in operations))
    with replaced(operations[0], "fp32_precision", "tf32"), replaced(operations[1], "fp32_precision", "tf32"):
        attriflow.explain(clf, tiny.TEXTS[:1], method=method)
        assert [one.fp32_precision for one in operations] == ["tf32", "tf32"]
    assert seen == {"ieee"}


def test_cudnns_attention_is_off_while_a_model_is_explained_and_on_again_afterwards(load):
    clf, seen = load(), []
    clf.model.model.norm.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    attriflow.explain(clf, tiny.TEXTS[:1], method="gradient_x_input")
    assert seen and not any(seen) and torch.backends.cuda.cudnn_sdp_enabled()
