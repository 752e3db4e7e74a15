"""The functions that a built-in method's module defines. The method's entry in the registry says which it has."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NotRequired, Protocol, TypedDict, overload

from attriflow.registry import Options

if TYPE_CHECKING:  # The registry imports this file, and must not import torch.
    import numpy as np

    from attriflow.data.text.parts import Input
    from attriflow.methods.examples import Example, Model
    from attriflow.methods.explanation import Outline, Scores
    from attriflow.models.running.text_classifier import TextClassifier


class Trial(TypedDict):
    """How one candidate, which is one combination of the values that tuning tries, did on the validation examples."""

    options: Options
    value: float | None
    """The metric's mean, or None if the candidate has a value on no example."""
    n_examples: int
    n_as_random: int
    """On how many of the examples the candidate's value was undefined, so that the random control's counted."""
    chosen: bool


class Calibration(TypedDict):
    """The result of choosing a method's options on validation examples. A study stores it as calibration.json."""

    options: Options
    """The option values that calibration chose, such as the layer."""
    cosines: NotRequired[dict[int, float]]
    """For each layer, the mean cosine between the texts' hidden states and the state that is due to the prompt."""
    variants: NotRequired[dict[str, Options]]
    """Further sets of options that the study reports, by name, such as DMDIntel's "dmd_amplitude"."""
    metric: NotRequired[str]
    """For a tuned method, the name of the metric by which the candidates were compared."""
    trials: NotRequired[list[Trial]]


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

    def calibrate(self, clf: "TextClassifier", texts: "Sequence[Input]", options: Options) -> Calibration:
        """Derive some of the method's options, such as its layer, from validation texts by the method's own rule."""

    def recalibrate(self, stored: Mapping[str, object], changes: Options) -> Options:
        """Return `changes` to the method's options, plus any that follow from them and the `stored` calibration.

        For example, a changed `threshold` implies another `layer`.
        """


class MethodModule(ExplainsOne, ExplainsBatch, Calibrates, Protocol):
    """The type of any method's module. A module has only those of the functions that its registry entry promises."""
