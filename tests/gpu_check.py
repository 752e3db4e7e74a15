"""`make test-gpu`: the paper studies' work on this machine's GPU, with random weights and no network.

It trains a few steps and runs each method at the papers' real sizes, and then compares small models with the CPU.
`tests/models/running/test_gpu.py` runs the same path at small sizes on a stand-in GPU.
"""

import argparse
import gc
import os
import random
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np
import tiny
import torch
import transformers

import attriflow
from attriflow.errors import AttriflowError, NotRepeatableWarning, UnsupportedError, first_line
from attriflow.methods.registry import METHODS
from attriflow.models.config import Finetune
from attriflow.models.inputs.prompting import Prompter
from attriflow.models.loading.image import build_image_classifier, move_and_freeze
from attriflow.models.loading.pretrained import keep_first_layers
from attriflow.models.ranker import Ranker
from attriflow.models.running.devices import pick_device
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.training import lora, whole
from attriflow.study.config.loading import load_config

PAPERS = Path(__file__).resolve().parents[1] / "config" / "paper"
_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
REAL_SIZES = {
    "llama": dict(zip(_KEYS, (3072, 8192, 28, 24, 8, 128256), strict=True), tie_word_embeddings=True),
    "qwen3": dict(zip(_KEYS, (2560, 9728, 36, 32, 8, 151936), strict=True), tie_word_embeddings=True, head_dim=128),
    "mistral": dict(zip(_KEYS, (4096, 14336, 32, 32, 8, 32768), strict=True), sliding_window=None),
    "phi3": dict(zip(_KEYS, (5120, 17920, 40, 40, 10, 100352), strict=True)),
    # Their configs' defaults are the base models.
    "bert": {},
    "distilbert": {},
    "gpt2": {},
}
"""For each model family, the config values of the model that the papers use."""
TEXT_MODELS = {
    "dmdintel": {"llama": "llama", "qwen": "qwen3", "mistral": "mistral"},
    "slalom": {"bert_6": "bert", "distilbert_6": "distilbert", "gpt2_6": "gpt2"},
}
"""For each paper's config, the family of each of its models."""
IMAGE_MODELS = {True: ("vit_base_patch16_224", "vgg16", "resnet50"), False: ("test_vit", "test_resnet")}
"""The timm architectures to run, by whether the check is at real sizes."""
CHEAP = {"budget": 40, "steps": 4, "samples": 4}
"""Values that make a method quick, for whichever of these options it has."""


@dataclass
class Check:
    """One run of the check on a device. `outcomes` holds the result of each step, by model and work."""

    device: torch.device
    real_sizes: bool
    outcomes: dict[tuple[str, str], str] = field(default_factory=dict)

    def step(self, model, work, function):
        """Run `function`, print its time, memory and outcome, and return its result. A failure does not stop the
        check."""
        on_cuda = self.device.type == "cuda"
        if on_cuda:
            gc.collect()
            torch.cuda.reset_peak_memory_stats(self.device)
        started, result, outcome = time.perf_counter(), None, "ok"
        try:
            result = function()
        except UnsupportedError:
            outcome = "does not fit this model"
        except Exception as error:
            outcome = f"FAILED: {type(error).__name__}: {first_line(error)}"
            traceback.print_exc()
        if on_cuda:
            torch.cuda.synchronize(self.device)
        memory = f"{torch.cuda.max_memory_allocated(self.device) / 2**30:.1f}" if on_cuda else "-"
        print(f"{model:<22}{work:<34}{time.perf_counter() - started:>8.1f}{memory:>9}  {outcome}", flush=True)
        self.outcomes[model, work] = outcome
        return result

    @property
    def failures(self):
        return {key: outcome for key, outcome in self.outcomes.items() if outcome.startswith("FAILED")}

    def run(self):
        print(f"{'model':<22}{'work':<34}{'seconds':>8}{'peak GB':>9}")
        with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
            warnings.filterwarnings("ignore", "No layer with a successor")
            warnings.simplefilter("error", NotRepeatableWarning)
            self.against_the_cpu(Path(scratch))
            for paper, models in TEXT_MODELS.items():
                study = load_config(PAPERS / f"{paper}.yaml")
                for name, family in models.items():
                    self.text_model(study, name, family)
            self.step("phi3", "ranking words", self.rank)
            for architecture in IMAGE_MODELS[self.real_sizes]:
                self.image_model(load_config(PAPERS / "omenn.yaml"), architecture)
        return self

    def texts(self, count):
        """Random texts, which at real sizes are as long as the longest test texts of the DMDIntel study."""
        rng = random.Random(0)
        return [" ".join(rng.choices(tiny.FILLER + tiny.GOOD, k=100 if self.real_sizes else 6)) for _ in range(count)]

    def network(self, family, dtype, layers=None):
        if not self.real_sizes:
            return tiny.text_model(family, num_hidden_layers=2, max_position_embeddings=1024).to(self.device, dtype)
        with self.device:
            return real_network(family, dtype, layers).eval()

    def text_model(self, study, name, family):
        model, dataset = study.models[name], next(iter(study.datasets.values()))

        def load():
            network = self.network(family, getattr(torch, model.dtype), model.layers).requires_grad_(False)
            prompted = family not in tiny.ENCODERS
            prompt, system = (dataset.prompt, dataset.system) if prompted else (None, None)
            prompter = Prompter(tiny.family_tokenizer(family), prompt, prompted, 512, system)
            return TextClassifier(network, prompter, tiny.LABELS, prompted)

        if clf := self.step(family, "building", load):
            settings = model.finetune.model_copy(update={"epochs": 1})
            texts = self.texts(2 * settings.batch_size * settings.accumulation)
            trainer = whole.finetune if settings.method == "whole" else lora.finetune
            self.step(
                family,
                f"training ({settings.method})",
                partial(trainer, clf, texts, [0, 1] * (len(texts) // 2), settings, 0),
            )
            self.every_method(family, clf, texts[:1], study)

    def rank(self):
        ranker = Ranker(self.network("phi3", torch.bfloat16), tiny.family_tokenizer("phi3"))
        assert ranker.rank(self.texts(1)[0], "positive", tiny.LABELS, 20)

    def image_model(self, study, architecture):
        def load():
            clf = build_image_classifier(None, f"timm:{architecture}", labels=[str(n) for n in range(1000)])
            return move_and_freeze(clf, self.device, "float32")

        if clf := self.step(architecture, "building", load):
            self.every_method(architecture, clf, [tiny.picture(0, (256, 256))], study)

    def every_method(self, name, clf, inputs, study):
        papers = {choice.method: choice.options for choice in study.methods}
        for method in built_in(clf.inputs):
            options = papers.get(method, {}) if self.real_sizes else cheap(method)
            self.step(name, method, partial(attriflow.explain, clf, inputs, method=method, options=options))

    def against_the_cpu(self, folder):
        """Load small models in float64 on both devices, and check that their scores and training agree closely."""
        prompted = {"prompt": tiny.PROMPT, "labels": tiny.LABELS}
        load_text = partial(attriflow.load_text_classifier, layers=None if self.real_sizes else 2)
        loaders = {
            "llama": partial(load_text, tiny.text_folder(folder, "llama"), **prompted),
            "bert": partial(load_text, tiny.text_folder(folder, "bert")),
            **{
                architecture: partial(attriflow.load_image_classifier, tiny.image_folder(folder, architecture))
                for architecture in ("vit", "resnet")
            },
        }
        for name, load in loaders.items():
            pair = [load(device=device, dtype="float64") for device in ("cpu", self.device)]
            texts = tiny.TEXTS[:3] if self.real_sizes else tiny.TEXTS[:2]
            inputs = texts if pair[0].inputs == "text" else [tiny.picture(0)]
            for method in built_in(pair[0].inputs):
                self.step(f"small {name}", f"{method} = CPU", partial(same_scores, pair, inputs, method))
        pair = [
            attriflow.load_language_model(tiny.text_folder(folder, "llama"), device=device, dtype="float64")
            for device in ("cpu", self.device)
        ]
        self.step(
            "small llama writing", "erasure", partial(same_scores, pair, tiny.TEXTS[:3], "erasure", response=" poor")
        )
        self.step("small llama", "training = CPU, and repeats", partial(same_training, loaders["llama"], self.device))


def real_network(family, dtype, layers=None):
    config = transformers.AutoConfig.for_model(family, **REAL_SIZES[family])
    if layers:
        keep_first_layers(config, layers, family)
    encoder = family in tiny.ENCODERS
    loader = transformers.AutoModelForSequenceClassification if encoder else transformers.AutoModelForCausalLM
    return loader.from_config(config, dtype=dtype)


def built_in(modality):
    """The names of the built-in methods for "text" or "image" inputs."""
    return [method.name for method in METHODS.built_in if modality in method.inputs and not method.made_elsewhere]


def cheap(method):
    return {key: value for key, value in CHEAP.items() if key in METHODS.get(method).options.model_fields}


def same_scores(pair, inputs, method, **settings):
    explanations = [attriflow.explain(clf, inputs, method=method, options=cheap(method), **settings) for clf in pair]
    for a, b in zip(*explanations, strict=True):
        gap = np.abs(a.scores - b.scores).max() / max(1, np.abs(a.scores).max())
        assert gap < 1e-3 and a.target == b.target, f"the scores differ by {gap:.2g}"


def same_training(load, device):
    rows = list(tiny.reviews(32))
    data = [row["text"] for row in rows], [tiny.LABELS.index(row["label"]) for row in rows]
    on_cpu, first, second = (
        lora.finetune(load(device=d), *data, Finetune(epochs=2), 0) for d in ("cpu", device, device)
    )
    assert first == second, "two runs on the GPU give other losses"
    np.testing.assert_allclose(first, on_cpu, atol=1e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    transformers.logging.disable_progress_bar()
    try:
        device = pick_device(parser.parse_args().device)
    except AttriflowError as error:
        return f"Error: {error}"
    name, started = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU", time.monotonic()
    print(f"torch {torch.__version__} and transformers {transformers.__version__} on {name}")
    check = Check(device, real_sizes=True).run()
    failed = len(check.failures)
    print(f"{len(check.outcomes) - failed} passed, {failed} failed, in {(time.monotonic() - started) / 60:.1f} minutes")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
