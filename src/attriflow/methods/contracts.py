"""The functions that a built-in method's module defines. The method's entry in the registry says which it has."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NotRequired, Protocol, TypedDict, overload

from attriflow.registry import Options

if TYPE_CHECKING:  # The registry imports this file, and must not import torch.
    import numpy as np

    from attriflow.data.text.parts import Input
    from attriflow.methods.examples import Example, Model
    from attriflow.methods.explanation import Outline, Scores
    from attriflow.models.running.text_classifier import TextClassifier

Quality = Callable[[list[Options]], list[float]]
"""A function that rates sets of options: for each set, how good its explanations of the validation texts are."""


class Calibration(TypedDict):
    """The result of choosing a method's settings on validation texts. A study stores it as calibration.json."""

    options: Options
    """The option values that calibration chose, such as the layer."""
    cosines: NotRequired[dict[int, float]]
    """For each layer, the mean cosine between the texts' hidden states and the state that is due to the prompt."""
    variants: NotRequired[dict[str, Options]]
    """The sets of options that calibration chooses among, by name, such as DMDIntel's "dmd_amplitude"."""
    chosen: NotRequired[str]
    """The name of the set of options, among `variants`, that did best on the validation texts."""
    validation_scores: NotRequired[dict[str, float]]
    """For each named set of options in `variants`, how good its explanations of the validation texts were.

    Higher is better.
    """


class ExplainsOne(Protocol):
    """The module of a method that explains one example at a time."""

    @overload
    def explain(
        self, clf: "Model", example: "Example", *, rng: "np.random.Generator", **options: object
    ) -> "Scores | np.ndarray":
        """Return one score for each pixel or unit of text (such as a word). All random draws must come from `rng`."""

    @overload
    def explain(self, clf: None, example: "Outline", *, rng: "np.random.Generator", **options: object) -> "np.ndarray":
        """Return one score for each pixel or unit of text (such as a word), in a method that needs no model.

        Its `example` holds only the scores' shape and the texts.
        """


class ExplainsBatch(Protocol):
    """The module of a method that explains several examples in one call. Its registry entry sets `is_batched`."""

    def explain_batch(
        self, clf: "Model", examples: "Sequence[Example]", batch_size: int | None, **options: object
    ) -> "Sequence[Scores | np.ndarray]":
        """Return the scores of each example, in order.

        If a generated response is split into parts, such as sentences, an example for each follows that of the whole.
        """


class Calibrates(Protocol):
    """The functions of a method that chooses options on validation texts. Its registry entry sets `calibrated`."""

    def calibrate(
        self, clf: "TextClassifier", texts: "Sequence[Input]", options: Options, quality: Quality | None
    ) -> Calibration:
        """Choose some of the method's options, such as its layer, on validation texts.

        Given `quality`, which rates sets of options, also choose the best of the sets that the method offers.
        """

    def recalibrate(self, stored: Mapping[str, object], changes: Options) -> Options:
        """Return `changes` to the method's options, plus any that follow from them and the `stored` calibration.

        For example, a changed `threshold` implies another `layer`.
        """


class MethodModule(ExplainsOne, ExplainsBatch, Calibrates, Protocol):
    """The type of any method's module. A module has only those of the functions that its registry entry promises."""
