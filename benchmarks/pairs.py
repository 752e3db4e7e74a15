"""The timed comparisons of attriflow with other ways to do the same work, on the same inputs and threads."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr

import numpy as np
import torch

import attriflow
from attriflow import Explanation
from attriflow.data.records import Record
from attriflow.methods.examples import ImageExample, TextExample
from attriflow.metrics import quantus_metrics, removal_error
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation
from attriflow.models.running.runtime import replaced
from attriflow.seeding import seeded_globals
from benchmarks import alternatives, evaluation, interfaces, one_pass, parts, slalom_fit, training
from benchmarks.inputs import (
    pictures,
    plain_margin,
    question_after,
    same_outputs,
    sentences,
    smollm2,
    smollm2_generating,
)
from benchmarks.timing import Pair, by_processor, peak_tensor_bytes

_Parameters = tuple[np.ndarray, np.ndarray]
"""SLALOM's values and importances, one for each token."""


def text(count: int = 64) -> Iterator[Pair]:
    """Compare OMENN with itself without a shared prompt prefix, and with Captum's integrated gradients."""
    from captum.attr import LayerIntegratedGradients

    clf = smollm2()
    texts = [record.text or "" for record in sentences(count)]
    embedding_layer = clf.model.get_input_embeddings()

    def captum() -> list[float]:
        outputs = []
        for sentence in texts[:8]:
            ids = torch.tensor([clf.prompter.encode(sentence).ids])
            LayerIntegratedGradients(lambda ids: plain_margin(clf, input_ids=ids), embedding_layer).attribute(
                ids, n_steps=20
            )
            outputs.append(float(plain_margin(clf, input_ids=ids)))
        return outputs

    def ours(method: str, inputs: list[str]) -> Callable[[], list[Explanation]]:
        return lambda: attriflow.explain(clf, inputs, method=method, target=1)

    def without_sharing() -> list[Explanation]:
        with replaced(clf, "share_prefix", False):
            return ours("omenn", texts)()

    def agree(first: list[Explanation], second: list[Explanation]) -> str:
        return same_outputs(first, [explanation.output for explanation in second])

    work = f"OMENN with a shared chat prefix, {count} texts, SmolLM2"
    yield Pair(work, "the same without sharing", ours("omenn", texts), without_sharing, agree, None)
    # Captum takes one text at a time, so a few show its rate.
    yield Pair("OMENN, 8 texts", "Captum's layer IG, 20 steps", ours("omenn", texts[:8]), captum, same_outputs, 1 / 20)


def generation(tokens: int = 1024) -> Iterator[Pair]:
    """Compare OMENN with ContextCite, on a response that follows a long context."""
    lm = smollm2_generating()
    inputs = [question_after(lm, tokens)]

    def explain_with(method: str) -> Callable[[], list[Explanation]]:
        settings = {"response": "The battery does not last.", "unit": "sentence", "fields": ["context"]}
        return lambda: attriflow.explain(lm, inputs, method=method, **settings)

    def agree(ours: list[Explanation], theirs: list[Explanation]) -> str:
        return same_outputs(ours, [explanation.output for explanation in theirs])

    work = f"OMENN, a response after {tokens:,} tokens, SmolLM2"
    yield Pair(work, "`context_cite`, 64 masks", explain_with("omenn"), explain_with("context_cite"), agree, 1 / 12)


def _image_pair(title: str, model_id: str, method: str, target_ratio: float) -> Pair:
    clf = attriflow.load_image_classifier(model_id, device="cpu")
    photos = pictures(4)

    def ours() -> list[Explanation]:
        return attriflow.explain(clf, photos, method=method, target=0)

    def gradient() -> torch.Tensor:
        pixels = torch.stack([clf.pixels(picture, "") for picture in photos]).requires_grad_()
        logits = clf.forward(pixels)[:, 0]
        torch.autograd.grad(logits.sum(), pixels)
        return logits.detach()

    def agree(explanations: list[Explanation], outputs: torch.Tensor) -> str:
        memory = peak_tensor_bytes(ours) / peak_tensor_bytes(gradient)
        return f"{same_outputs(explanations, outputs)}; {memory:.2f}x the peak memory"

    return Pair(f"`{method}`, 4 photos, {title}", "one batched gradient", ours, gradient, agree, target_ratio)


def images() -> Iterator[Pair]:
    """Compare OMENN on photos with one batched gradient."""
    yield _image_pair("ViT-B/16", "google/vit-base-patch16-224", "omenn", by_processor(0.55, 0.95))
    yield _image_pair("ViT-B/16", "google/vit-base-patch16-224", "omenn_layers", by_processor(0.65, 1.05))
    yield _image_pair("ResNet-50", "timm/resnet50.a1_in1k", "omenn", 1.15)


def slalom(count: int = 3) -> Iterator[Pair]:
    """Compare `slalom_eff` with its authors' package, in time and in the error of predicting removals."""
    from slalom_explanations import SLALOMLocalExplanantions

    clf = attriflow.load_text_classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", device="cpu")
    records = sentences(count, words=(19, 21))
    examples = [TextExample(clf, record.text or "", 1) for record in records]
    peer = SLALOMLocalExplanantions(
        clf.model, n_samples=5000, device="cpu", modes=["value", "s"], sgd_lr=0.01, sgd_epochs=20
    )

    def theirs() -> list[_Parameters]:
        with seeded_globals(0), redirect_stderr(io.StringIO()):  # Its progress bars have no switch.
            return [peer.get_signed_importance_for_tokens(example.encoded.ids[1:-1]) for example in examples]

    def agree(ours: list[Explanation], parameters: list[_Parameters]) -> str:
        errors: dict[str, list[float | None]] = {"ours": [], "peer": []}
        for record, example, mine, (values, importances) in zip(records, examples, ours, parameters, strict=True):
            # A word acts as one token whose weight is the sum of its tokens' weights.
            weights = example.pool(np.exp(importances))
            words = {"values": example.pool(np.exp(importances) * values) / weights, "importances": np.log(weights)}
            other = attriflow.Explanation(
                "peer", True, mine.words, mine.spans, mine.scores, 1, mine.output, details=words
            )
            case = Case(record, 1, {("ours", "main"): mine, ("peer", "main"): other}, example=example)
            for _, key, measured in removal_error.evaluate(
                [case], Context(clf, Evaluation(), 0), samples=10, max_words=10
            ):
                errors[key[0]].append(measured["removal_error"])
        return f"removal error {np.mean(errors['ours']):.1f} against {np.mean(errors['peer']):.1f}"

    def ours() -> list[Explanation]:
        return attriflow.explain(clf, [example.text for example in examples], method="slalom_eff", target=1)

    yield Pair(
        f"`slalom_eff`, {count} texts of 20 words", "slalom-explanations, 5,000 samples", ours, theirs, agree, 1 / 10
    )


def quantus(runs: int = 10) -> Iterator[Pair]:
    """Compare our faithfulness correlation of eight maps of one photo with eight separate calls of Quantus."""
    clf = attriflow.load_image_classifier("timm/resnet50.a1_in1k", device="cpu")
    pixels = clf.pixels(pictures(1)[0], "")
    maps = np.random.default_rng(0).normal(size=(8, 224, 224))
    explanations = {
        (str(n), "main"): attriflow.Explanation("m", True, None, None, heat_map, 0, 0.0)
        for n, heat_map in enumerate(maps)
    }
    case = Case(Record("photo", 0), 0, explanations, example=ImageExample(clf, pixels, 0))
    context = Context(clf, Evaluation(), 0)

    def ours() -> list[float | None]:
        results = quantus_metrics.evaluate([case], context, metric="FaithfulnessCorrelation", nr_runs=runs)
        return [values["faithfulness_correlation"] for _, _, values in results]

    def separate() -> list[float]:
        scores = []
        for heat_map in maps:
            metric = quantus_metrics.build_metric("FaithfulnessCorrelation", {"nr_runs": runs})
            with seeded_globals(int(context.rng("quantus", case).integers(2**32))):
                scores += metric(clf.model, pixels[None].numpy(), np.array([0]), heat_map[None, None], device="cpu")
        return scores

    def agree(first: list[float], second: list[float]) -> str:
        np.testing.assert_allclose(first, second, atol=1e-4)  # Our batches round differently from single images.
        return f"scores equal to {np.abs(np.subtract(first, second)).max():.0e}"

    yield Pair(f"Quantus, 8 maps, {runs} runs, ResNet-50", "8 Quantus calls", ours, separate, agree, 1 / 5)


GROUPS = {
    "text": text,
    "omenn": one_pass.omenn,
    "attnlrp": one_pass.attnlrp,
    "dmdintel": one_pass.dmdintel,
    "short": one_pass.short,
    "half_precision": one_pass.half_precision,
    "adapter": one_pass.adapter,
    "generation": generation,
    "parts": parts.pairs,
    "images": images,
    "slalom": slalom,
    "slalom_fit": slalom_fit.pairs,
    "quantus": quantus,
    "alternatives": alternatives.pairs,
    "evaluate": evaluation.pairs,
    "training": training.pairs,
    "interfaces": interfaces.pairs,
    "default_study": interfaces.default_study,
}
"""The functions that yield the comparisons, by the name that `--only` takes."""
