"""Measures the time and memory of the methods that take one pass through the model. No prompts share a prefix."""

import copy
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor

import attriflow
from attriflow import Explanation
from attriflow.methods.examples import TextExample
from attriflow.methods.registry import Attnlrp
from attriflow.models.running.text_classifier import TextClassifier
from benchmarks import lxt_peer
from benchmarks.inputs import (
    LARGE_SMOLLM2,
    pictures,
    plain_forward,
    plain_gradient,
    same_outputs,
    same_scores,
    smollm2,
    texts_of_length,
)
from benchmarks.timing import Pair, by_processor, peak_tensor_bytes

_TOKENS_IN_ALL = 2048


def omenn() -> Iterator[Pair]:
    """Compare OMENN with one batched gradient, on short and on long texts."""
    clf = smollm2(has_prefix=False)
    yield from (_omenn_pair(clf, tokens, _TOKENS_IN_ALL // tokens) for tokens in (32, 512))


def dmdintel() -> Iterator[Pair]:
    """Compare DMDIntel with one batched forward pass, on texts of three lengths."""
    clf = smollm2(has_prefix=False)
    yield from (_dmdintel_pair(clf, tokens, _TOKENS_IN_ALL // tokens) for tokens in (32, 128, 512))


def short() -> Iterator[Pair]:
    """Compare OMENN and DMDIntel with plain passes, on calls so small that their fixed costs show."""
    clf = smollm2(has_prefix=False)
    yield from (_omenn_pair(clf, 20, count) for count in (1, 16))
    yield from (_dmdintel_pair(clf, tokens, count) for tokens, count in ((20, 16), (536, 1)))


def half_precision(tokens: int = 20, count: int = 16) -> Iterator[Pair]:
    """Compare OMENN and DMDIntel, which compute a bfloat16 model in float32, with that model's own bfloat16 passes."""
    clf = smollm2(has_prefix=False, dtype="bfloat16", model_id=LARGE_SMOLLM2)
    texts = texts_of_length(clf, tokens, count)

    def agree(explanations: list[Explanation], margins: Tensor) -> str:
        same_outputs(explanations, margins.float(), tolerance=0.5)
        residuals = [abs(explanation.residual) for explanation in explanations if explanation.residual is not None]
        assert max(residuals, default=0) < 1e-3
        return "outputs equal to bfloat16's rounding" + (f"; residual {max(residuals):.0e}" if residuals else "")

    work = f"{count} texts of {tokens} tokens, SmolLM2-1.7B in bfloat16"
    explain = partial(attriflow.explain, clf, texts, target=1)
    yield Pair(f"OMENN, {work}", "its bfloat16 gradient", explain, lambda: plain_gradient(clf, texts)[0], agree, 2.2)
    forward = partial(plain_forward, clf, texts)
    dmd = partial(explain, method="dmdintel")
    yield Pair(f"DMDIntel, {work}", "its bfloat16 forward pass", dmd, forward, agree, 2.2)


def adapter(tokens: int = 20, count: int = 16) -> Iterator[Pair]:
    """Compare OMENN on a model that has a LoRA adapter with OMENN on that model after merging the adapter into it."""
    adapted = smollm2(has_prefix=False)
    adapted.model = get_peft_model(adapted.model, LoraConfig(target_modules="all-linear"))
    for name, weight in adapted.model.named_parameters():
        if "lora_B" in name:  # It starts at zero, which would leave nothing to compare.
            torch.nn.init.normal_(weight, std=0.01, generator=torch.Generator().manual_seed(0))
    merged = copy.deepcopy(adapted)
    merged.model = merged.model.merge_and_unload()
    texts = texts_of_length(merged, tokens, count)
    yield Pair(
        f"OMENN with a LoRA adapter, {count} texts of {tokens} tokens",
        "the same on the merged model",
        *(partial(attriflow.explain, clf, texts, target=1) for clf in (adapted, merged)),
        lambda ours, theirs: same_scores(ours, [explanation.scores for explanation in theirs]),
        1.1,
    )


def _omenn_pair(clf: TextClassifier, tokens: int, count: int) -> Pair:
    texts = texts_of_length(clf, tokens, count)
    return Pair(
        f"OMENN, {_count_of_texts(count)} of {tokens} tokens",
        "one batched gradient",
        partial(attriflow.explain, clf, texts, target=1),
        partial(plain_gradient, clf, texts),
        lambda ours, theirs: same_outputs(ours, theirs[0]),
        by_processor(0.65, 0.95) if count > 1 else 0.95,
    )


def _dmdintel_pair(clf: TextClassifier, tokens: int, count: int) -> Pair:
    texts = texts_of_length(clf, tokens, count)
    ours = partial(attriflow.explain, clf, texts, method="dmdintel", target=1)
    work = f"DMDIntel, {_count_of_texts(count)} of {tokens} tokens"
    return Pair(work, "one batched forward pass", ours, partial(plain_forward, clf, texts), same_outputs, 1.25)


def _count_of_texts(count: int) -> str:
    return "one text" if count == 1 else f"{count} texts"


def attnlrp() -> Iterator[Pair]:
    """Compare our AttnLRP with its authors' package, on texts and on pictures."""
    with ProcessPoolExecutor(1, get_context("spawn"), lxt_peer.start, (torch.get_num_threads(),)) as peer:
        yield _attnlrp_on_texts(peer)
        yield _attnlrp_on_pictures(peer)


def _attnlrp_on_texts(peer: ProcessPoolExecutor, tokens: int = 128) -> Pair:
    clf = smollm2(has_prefix=False)
    clf.model.set_attn_implementation("eager")
    texts = texts_of_length(clf, tokens, _TOKENS_IN_ALL // tokens)

    def agree(ours: list[Explanation], theirs: Tensor) -> str:
        rows = zip((TextExample(clf, text) for text in texts), theirs, strict=True)
        word_scores = [example.pool(row[-len(example.encoded.ids) :][example.token_positions]) for example, row in rows]
        return same_scores(ours, word_scores)

    return Pair(
        f"`attnlrp`, {len(texts)} texts of {tokens} tokens",
        "`lxt`, both with eager attention",
        partial(attriflow.explain, clf, texts, method="attnlrp", target=1),
        lambda: peer.submit(lxt_peer.scores, texts).result(),
        agree,
        by_processor(0.55, 0.95),
    )


def _attnlrp_on_pictures(peer: ProcessPoolExecutor, count: int = 2) -> Pair:
    transform = attriflow.load_image_classifier(lxt_peer.VIT, device="cpu").preprocessing.transform
    clf = attriflow.load_image_classifier(lxt_peer.torchvision_vit(), preprocess=transform)
    photos = pictures(count)
    defaults = Attnlrp()
    pixels = torch.stack([transform(photo) for photo in photos])
    return Pair(
        f"`attnlrp`, {count} photos, torchvision's ViT-B/16",
        "`lxt` with Zennit's gamma rule",
        partial(attriflow.explain, clf, photos, method="attnlrp"),
        lambda: peer.submit(lxt_peer.maps, pixels, defaults.conv_gamma, defaults.linear_gamma).result(),
        lambda ours, theirs: same_scores(ours, list(theirs.numpy())),
        by_processor(0.55, 0.95),
    )


def memory() -> Iterator[str]:
    """Yield a table of the peak memory in torch's allocator for OMENN, with `recompute` and with bfloat16 weights."""
    yield "| Work | Against | Ours, MB | Theirs, MB | Result | Target | Relative residual |\n" + "| --- " * 7 + "|"
    float32_clf = smollm2(has_prefix=False)
    bfloat16_clf = smollm2(has_prefix=False, dtype="bfloat16")
    explanations: list[Explanation] = []

    def row(work: str, against: str, ours: int, theirs: int, target_ratio: float) -> str:
        verdict = "met" if ours / theirs <= target_ratio else "**missed**"
        residual = abs(explanations[-1].residual or 0) / max(1, abs(explanations[-1].output))
        sizes = f"{ours / 1e6:.0f} | {theirs / 1e6:.0f} | {ours / theirs:.2f}x"
        return f"| {work} | {against} | {sizes} | {target_ratio:.2f}x: {verdict} | {residual:.0e} |"

    long_texts = texts_of_length(float32_clf, 2048, 1)
    short_texts = texts_of_length(float32_clf, 32, 1)
    theirs = peak_tensor_bytes(partial(plain_gradient, float32_clf, long_texts))
    ours = peak_tensor_bytes(
        lambda: explanations.extend(attriflow.explain(float32_clf, long_texts, options={"recompute": True}))
    )
    yield row("OMENN with `recompute`, 2,048 tokens, beyond the weights", "one plain gradient", ours, theirs, 1 / 3)
    theirs, ours = (
        sum(weight.nbytes for weight in clf.model.parameters())
        + peak_tensor_bytes(lambda clf=clf: explanations.extend(attriflow.explain(clf, short_texts)))
        for clf in (float32_clf, bfloat16_clf)
    )
    yield row("OMENN on bfloat16 weights, 32 tokens, with the weights", "on float32 weights", ours, theirs, 0.65)
