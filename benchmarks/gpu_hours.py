"""Estimates the hours of one H100 that each paper's study takes, from its plan: `python -m benchmarks.gpu_hours`.

No GPU has checked these figures. Take them to a factor of two. Each constant says whether it was counted or assumed.

A forward pass takes two operations a weight and token. A backward pass takes as many again, or twice as many if all the
weights are trained. A call of the model takes the longer of its arithmetic and of launching its kernels, and the GPU
waits while the CPU works. Every data set is taken to fill its `test`, and every method to fit every model.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from attriflow.cache.job import Job
from attriflow.study.config.loading import load_config
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.explaining_settings import CalibrateSettings, EvaluateSettings, ExplainSettings, ShardSettings
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.study_plan import Plan

OPERATIONS_A_SECOND = {"bfloat16": 400e12, "float32": 40e12}
"""An H100's products run at 800 and, without TF32, 50 TFLOP/s. Whole passes are assumed to reach 50% and 80% of it."""
LAUNCH_SECONDS = 1e-3
"""Assumed: the time to launch one layer's kernels in one direction, which no batch is too small to take."""
LOAD_SECONDS = 30
"""Assumed: starting an allocation's process, importing the libraries and loading the model."""
CPU_SECONDS = {"token": 4e-6, "dmd_fit": 5e-3, "surrogate_fit": 2.0, "quantus_run": 4e-3}
"""Measured: to build and tokenize one token of a perturbed text, and for Quantus to perturb one picture. Assumed: the
two fits."""
MODELS = {
    # Billions of weights outside the embeddings, and layers.
    **{"llama": (2.82, 28), "qwen": (3.63, 36), "mistral": (6.98, 32), "ranker": (13.6, 40)},
    **dict.fromkeys(("bert", "distilbert", "gpt2"), (0.0142, 2)),
    **dict.fromkeys(("bert_6", "distilbert_6", "gpt2_6"), (0.0425, 6)),
    # A picture counts as one token, so these are billions of multiplications a picture.
    **{"vit_b16": (17.6, 12), "vgg16": (15.5, 4), "resnet50": (4.1, 16)},
}
TOKENS = {
    # Of a training text, of a test text, and of the prompt after the text. Counted with SmolLM2's tokenizer, but the
    # lengths of Amazon's training reviews and of IMDB's are assumed. Test texts fill their length buckets equally.
    **{"amazon": (90, 56, 15), "hatexplain": (31, 39, 7), "fakeddit": (9, 34, 7)},
    **{"imdb": (280, 280, 3), "yelp_hat": (92, 92, 3), "imagenet": (1, 1, 0), "funnybirds": (1, 1, 0)},
}
PREFIX_TOKENS = 50
"""Assumed: the fixed beginning of a chat prompt, which training computes once a pass, in a call of its own."""
PADDING = 1.1
"""Assumed: a training batch's tokens with padding, over those without. Batches are sorted by length."""
YELP_TRAINING_TEXTS = 1000
"""Assumed: what is left for training of Yelp-HAT's 1,364 reviews."""
ADAPTIVE_GRADIENTS = 100
"""Assumed for integrated gradients with a `tolerance`. `findings/small_llms` has means of 18 to 83."""
ONE_PASS_OVERHEAD = 1.5
"""Assumed: the arithmetic of OMENN and the other one-pass methods, over that of a plain float32 gradient."""
DEPTH_READ = 0.9
"""Assumed: the share of the layers up to the one that DMDIntel and PCA read. They run no later layer. On
SmolLM2-1.7B, the layer is number 23 of 24."""
FAITHFULNESS_TEXTS = {"amazon": 384, "hatexplain": 240, "fakeddit": 240}
"""Counted on a tiny Llama: distinct perturbed texts an example, over all methods, variants and alternatives. Yelp's
reviews stood in for Amazon's, and HateXplain's posts for Fakeddit's titles."""
_ONE_PASS = ("omenn", "omenn_smoothed", "omenn_layers", "attnlrp", "reslrp", "gim")
_TOKENS_A_CALL, _PICTURES_A_CALL, _STEPS_A_CALL = 8192, 32, 32


@dataclass(frozen=True)
class Passes:
    """`rows` inputs of `tokens` tokens each that go through a model, for each example of a job."""

    rows: float
    tokens: float
    backward: int = 0
    """The arithmetic of the backward pass, in forward passes."""
    calls: float | None = None
    """The calls of the model for each example. By default, full batches are made of several examples' rows."""
    in_float32: bool = False
    scale: float = 1.0
    """The arithmetic and launches of one pass, relative to a plain pass through all the layers."""
    cpu_seconds: float = 0.0


def queries(rows: float, tokens: float, cpu_seconds: float = 0.0) -> Passes:
    """Forward passes on texts that the CPU must first build and tokenize."""
    return Passes(rows, tokens, cpu_seconds=cpu_seconds + rows * tokens * CPU_SECONDS["token"])


def explaining(settings: ExplainSettings, tokens: float) -> Iterator[Passes]:
    """The passes for one example. Those of the DMDIntel study's methods were counted on a tiny Llama."""
    method, options, variants = settings.method, settings.options, 1 + len(settings.variants)
    if method in ("dmdintel", "pca"):
        # Variants share a pass unless they read another layer. Calibration adds four variants to DMDIntel's.
        layers = 1 + sum(bool({"layer_offset", "threshold"} & set(changes)) for changes in settings.variants.values())
        fits = (variants + 4 * (method == "dmdintel")) * CPU_SECONDS["dmd_fit"]
        yield Passes(layers, tokens, in_float32=True, scale=DEPTH_READ, cpu_seconds=fits)
    elif method in _ONE_PASS:
        yield Passes(1, tokens)
        yield Passes(1, tokens, backward=1, in_float32=True, scale=ONE_PASS_OVERHEAD)
    elif method == "integrated_gradients":
        yield Passes(2, tokens, calls=2)
        if options["steps"]:
            yield Passes(options["steps"], tokens, backward=1, calls=math.ceil(options["steps"] / _STEPS_A_CALL))
        else:  # A round of halving takes about 20 gradients.
            yield Passes(ADAPTIVE_GRADIENTS, tokens, backward=1, calls=ADAPTIVE_GRADIENTS / 20, in_float32=True)
    elif method == "gradient_shap":
        yield Passes(1, tokens, calls=1)
        yield Passes(options["samples"], tokens, backward=1, calls=1)
    elif "budget" in options:  # SLALOM-eff asks about pairs of words, and the other surrogates about most of the text.
        length = 6 if method == "slalom_eff" else tokens
        yield queries(variants * options["budget"], length, variants * CPU_SECONDS["surrogate_fit"])
    else:  # Grad-CAM, LRP and the like take at most one gradient.
        yield Passes(1, tokens, backward=1, calls=1)


def evaluating(job: Job, settings: EvaluateSettings, tokens: float) -> Iterator[Passes]:
    """The passes for one example, from the metrics' code. Except in `faithfulness`, no two methods share a text."""
    maps, options = len(job.needed_as("explanations")), settings.options
    evaluations = 1 + sum(other.setting != "faithfulness_on" for other in settings.alternatives)
    if settings.metric == "faithfulness":
        yield queries(FAITHFULNESS_TEXTS[job.at.dataset], tokens)
    elif settings.metric == "curves":  # Two curves, at 1.3 tokens a word, whose texts are half as long on average.
        yield queries(evaluations * maps * 2 * tokens / 1.3 / options["step"], tokens / 2)
    elif settings.metric == "removal_error":
        yield queries(options["samples"] * options["max_words"], tokens)
    elif settings.metric == "quantus":  # All the maps share the perturbed pictures, which run in batches of 20.
        runs = evaluations * 100
        yield Passes(runs, 1, calls=runs / 20, cpu_seconds=runs * CPU_SECONDS["quantus_run"])
    elif settings.metric == "patch_deletion":
        yield Passes(evaluations * maps * len(options["fractions"]), 1, calls=evaluations * maps)
    else:  # FunnyBirds: each subset of five parts, and about eight background objects, one picture at a time.
        yield Passes(40, 1, calls=40)


def work_of(job: Job, plan: Plan) -> Iterator[tuple[float, Passes]]:
    """Yield a number of examples, and the passes that the job makes for each of them."""
    settings, dataset = job.settings, plan.study.datasets[job.at.dataset]
    training_tokens, test_tokens, ending = TOKENS[job.at.dataset]
    tokens, examples = test_tokens + ending, dataset.test
    if isinstance(settings, ShardSettings):
        examples = min(settings.rows[1], examples) - settings.rows[0]
    if isinstance(settings, stages.FinetuneSettings):
        training = settings.finetune
        texts, size = (dataset.train or YELP_TRAINING_TEXTS) * training.epochs, training.batch_size
        backward = 2 if training.method == "whole" else 1
        yield texts, Passes(1, (training_tokens + ending) * PADDING, backward, calls=1 / size)
        if dataset.system:
            yield texts / size, Passes(1, PREFIX_TOKENS, backward, calls=1)
        yield 2 * dataset.validation, Passes(1, training_tokens + ending)
    elif isinstance(settings, stages.RankSettings):  # A request of about 80 tokens, then 2.5 tokens a listed word.
        yield examples, Passes(1, test_tokens + 80, calls=1)
        yield examples, Passes(2.5 * settings.max_words, 1, calls=2.5 * settings.max_words)
    elif isinstance(settings, CalibrateSettings):
        yield settings.texts, Passes(1, tokens, in_float32=True)
        if settings.method == "dmdintel":  # Four variants, each without and with only its top words.
            yield settings.texts, queries(32, tokens, 4 * CPU_SECONDS["dmd_fit"])
    elif isinstance(settings, ExplainSettings):
        classes = 3 if job.at.dataset == "funnybirds" else 1  # Its protocols need maps of two further classes.
        yield from ((examples * classes, passes) for passes in explaining(settings, tokens))
    elif isinstance(settings, EvaluateSettings):
        yield from ((examples, passes) for passes in evaluating(job, settings, tokens))
    else:
        yield examples, Passes(1, tokens)


def estimate(plan: Plan) -> pd.DataFrame:
    """A row for each stage and method, with its passes of one input each, its tokens or pictures, and its hours."""
    rows = []
    for job in plan.upstream("report"):
        if not job.settings.model_device():
            continue
        is_ranker = isinstance(job.settings, stages.RankSettings)
        billions, layers = MODELS["ranker" if is_ranker else job.at.model.removeprefix("birds_")]
        dtype = job.settings.dtype if is_ranker else job.settings.classifier.dtype
        per_call = _TOKENS_A_CALL if plan.study.datasets[job.at.dataset].inputs == "text" else _PICTURES_A_CALL
        for examples, passes in work_of(job, plan):
            inputs = examples * passes.rows
            tokens = inputs * passes.tokens
            calls = examples * passes.calls if passes.calls else tokens / per_call
            rate = OPERATIONS_A_SECOND["float32" if passes.in_float32 else dtype]
            arithmetic = tokens * 2e9 * billions * (1 + passes.backward) / rate
            launches = calls * layers * LAUNCH_SECONDS * (2 if passes.backward else 1)
            seconds = passes.scale * max(arithmetic, launches) + examples * passes.cpu_seconds
            name = f"{job.stage} {job.at.method or job.at.metric}".strip()
            rows.append((name, inputs, inputs * bool(passes.backward), tokens, seconds / 3600))
    loads = plan.gpu_allocations()
    rows.append((f"{loads} loads of a model", 0, 0, 0, loads * LOAD_SECONDS / 3600))
    columns = ["work", "forward", "backward", "tokens or pictures", "hours"]
    table = pd.DataFrame(rows, columns=columns).groupby("work", sort=False).sum()
    table.loc["total"] = table.sum()
    return table


def main() -> None:
    with tempfile.TemporaryDirectory() as empty:
        for paper in ("dmdintel", "omenn", "slalom"):
            # Any path counts Fakeddit in, which otherwise waits for its manual download.
            overrides = {"datasets": {"fakeddit": {"path": empty}}} if paper == "dmdintel" else {}
            study = load_config(Path(__file__).parents[1] / f"config/paper/{paper}.yaml", overrides)
            table = estimate(build_plan(study, Path(empty)))
            formats = dict.fromkeys(table, "{:,.0f}".format) | {"hours": "{:.1f}".format}
            print(f"\n{paper}\n{table.to_string(formatters=formats)}")


if __name__ == "__main__":
    main()
