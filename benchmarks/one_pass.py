"""The methods that take one pass, on prompts with no shared prefix: their time and their memory."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch
from torch import Tensor

import attriflow
from attriflow import Explanation
from attriflow.methods.examples import TextExample
from benchmarks import lxt_peer
from benchmarks.inputs import plain_forward, plain_gradient, same_outputs, smollm2, texts_of_length
from benchmarks.timing import Pair, peak_tensor_bytes

_TOKENS_IN_ALL = 2048


def omenn() -> Iterator[Pair]:
    clf = smollm2(has_prefix=False)
    for tokens in (32, 512):
        texts = texts_of_length(clf, tokens, _TOKENS_IN_ALL // tokens)
        yield Pair(
            f"OMENN, {len(texts)} texts of {tokens} tokens",
            "one batched gradient",
            partial(attriflow.explain, clf, texts, target=1),
            partial(plain_gradient, clf, texts),
            lambda ours, theirs: same_outputs(ours, theirs[0]),
            0.95,
        )


def dmdintel() -> Iterator[Pair]:
    clf = smollm2(has_prefix=False)
    for tokens in (32, 128, 512):
        texts = texts_of_length(clf, tokens, _TOKENS_IN_ALL // tokens)
        ours = partial(attriflow.explain, clf, texts, method="dmdintel", target=1)
        work = f"DMDIntel, {len(texts)} texts of {tokens} tokens"
        yield Pair(work, "one batched forward pass", ours, partial(plain_forward, clf, texts), same_outputs, 1.25)


def attnlrp(tokens: int = 128) -> Iterator[Pair]:
    clf = smollm2(has_prefix=False)
    clf.model.set_attn_implementation("eager")
    texts = texts_of_length(clf, tokens, _TOKENS_IN_ALL // tokens)

    def agree(ours: list[Explanation], theirs: Tensor) -> str:
        gaps = []
        for found, text, row in zip(ours, texts, theirs, strict=True):
            example = TextExample(clf, text)
            expected = example.pool(row[-len(example.encoded.ids) :][example.token_positions])
            gaps.append(np.abs(found.scores - expected).max() / np.abs(expected).max())
        assert max(gaps) < 1e-3, f"the scores differ by {max(gaps):.1g} of the largest"
        return f"scores equal to {max(gaps):.0e} of the largest"

    with ProcessPoolExecutor(1, get_context("spawn"), lxt_peer.start, (torch.get_num_threads(),)) as peer:
        yield Pair(
            f"`attnlrp`, {len(texts)} texts of {tokens} tokens",
            "`lxt`, both with eager attention",
            partial(attriflow.explain, clf, texts, method="attnlrp", target=1),
            lambda: peer.submit(lxt_peer.scores, texts).result(),
            agree,
            1.0,
        )


def memory() -> Iterator[str]:
    """What torch's allocator holds at its peak."""
    yield "| Work | Against | Ours, MB | Theirs, MB | Result | Target | Relative residual |\n" + "| --- " * 7 + "|"
    wide, narrow = smollm2(has_prefix=False), smollm2(has_prefix=False, dtype="bfloat16")
    found: list[Explanation] = []

    def row(work: str, against: str, ours: int, theirs: int, most: float) -> str:
        verdict = "met" if ours / theirs <= most else "**missed**"
        residual = abs(found[-1].residual or 0) / max(1, abs(found[-1].output))
        sizes = f"{ours / 1e6:.0f} | {theirs / 1e6:.0f} | {ours / theirs:.2f}x"
        return f"| {work} | {against} | {sizes} | {most:.2f}x: {verdict} | {residual:.0e} |"

    long, short = texts_of_length(wide, 2048, 1), texts_of_length(wide, 32, 1)
    theirs = peak_tensor_bytes(partial(plain_gradient, wide, long))
    ours = peak_tensor_bytes(lambda: found.extend(attriflow.explain(wide, long, options={"recompute": True})))
    yield row("OMENN with `recompute`, 2,048 tokens, beyond the weights", "one plain gradient", ours, theirs, 1 / 3)
    theirs, ours = (
        sum(weight.nbytes for weight in clf.model.parameters())
        + peak_tensor_bytes(lambda clf=clf: found.extend(attriflow.explain(clf, short)))
        for clf in (wide, narrow)
    )
    yield row("OMENN on bfloat16 weights, 32 tokens, with the weights", "on float32 weights", ours, theirs, 0.65)
