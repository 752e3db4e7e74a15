"""The randomisation check (Adebayo et al. 2018): scores that survive redrawn weights say nothing about the model.

Every weight matrix and kernel is redrawn from a normal distribution with the same standard deviation. Embeddings,
biases and norms are kept. There is one redraw for each seed. `randomisation_size` is the absolute rank correlation of
the scores before and after. A method passes if its interval lies below 0.5; that bound is ours. For n scores, chance
alone gives about 0.8 / sqrt(n - 1), so texts of a few words cannot pass. The controls, such as word length, fail, as
anything must that does not read the model.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from attriflow.errors import MadeElsewhereError
from attriflow.methods.examples import Model
from attriflow.metrics.cases import Case, Context, Results, spearman
from attriflow.models.running.text_model import TextModel
from attriflow.seeding import derive_seed


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    """Yield the rank correlation of each explanation with the same method's explanation under redrawn weights."""
    assert context.explainer is not None
    with _redrawn(context.clf.model, derive_seed(context.seed, "randomisation")), _forgetting(context.clf):
        for case in cases:
            for key, explanation in case.explanations.items():
                original = context.ranked_scores(explanation.scores).ravel()
                correlation = None
                with suppress(MadeElsewhereError):
                    redrawn = context.ranked_scores(context.explainer(key, case.example)).ravel()
                    correlation = spearman(original, redrawn)
                # Scores that only change their sign have survived too, and signs would cancel between classes.
                size = None if correlation is None else abs(correlation)
                yield case, key, {"randomisation": correlation, "randomisation_size": size}


@contextmanager
def _forgetting(clf: Model) -> Iterator[None]:
    """Drop what a text model has computed from its weights, before this block and after it."""
    forget = clf.forget if isinstance(clf, TextModel) else lambda: None
    forget()
    try:
        yield
    finally:
        forget()


@contextmanager
def _redrawn(model: nn.Module, seed: int) -> Iterator[None]:
    """Within this block, replace the model's weight matrices and kernels by normal noise of equal standard deviation.

    Embeddings, biases and norms stay as they are.
    """
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    weights: list[Tensor] = [
        weight for weight in model.parameters() if weight.squeeze().ndim > 1 and id(weight) not in tables
    ]
    # A head with one output is a matrix too.
    weights += [
        module.weight for module in model.modules() if isinstance(module, nn.Linear) and module.out_features == 1
    ]
    generator = torch.Generator().manual_seed(seed)
    originals = [weight.data.to("cpu", copy=True) for weight in weights]
    try:
        for weight, original in zip(weights, originals, strict=True):
            weight.data.copy_(torch.randn(original.shape, generator=generator) * original.float().std())
        yield
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.data.copy_(original)
