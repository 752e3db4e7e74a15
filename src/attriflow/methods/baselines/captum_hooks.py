"""Making a model fit for Captum's hooks, and finding out whether they do what their class's name promises.

DeepLift and guided backpropagation change the gradient only at modules of the few types that Captum knows. Anywhere
else, such as at a GELU or in attention, they silently take the plain gradient.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import cycle

from captum.attr._core.deep_lift import SUPPORTED_NON_LINEAR
from torch import Tensor, nn

from attriflow.methods.baselines.gradcam import ActivationObserver
from attriflow.models.running.runtime import hooked

DEEPLIFT = ("DeepLift", "LayerDeepLift")
GUIDED = ("GuidedBackprop", "Deconvolution", "GuidedGradCam")


@dataclass
class Survey:
    """What happened during one forward pass."""

    calls: Counter[nn.Module] = field(default_factory=Counter)
    """How often each module ran."""
    activations: int = 0
    """How many activation functions ran, within a module or not."""
    layer_values: tuple[object, ...] = ()
    """The outputs, or the inputs, of the layer that was watched."""
    output: float = 0.0


def survey_of(module: nn.Module, inputs: Tensor, layer: nn.Module, at_layer_input: bool) -> Survey:
    """Run `module` on one row of `inputs`, and watch its submodule `layer`."""
    survey = Survey()

    def count_call(part: nn.Module, arguments: tuple[object, ...], output: object) -> None:
        survey.calls[part] += 1
        if part is layer:
            values = arguments if at_layer_input else output
            survey.layer_values = values if isinstance(values, tuple) else (values,)

    def count_activation(name: str, output: Tensor) -> None:
        survey.activations += 1

    hooks = [part.register_forward_hook(count_call) for part in module.modules()]
    with hooked(hooks), ActivationObserver(count_activation):
        survey.output = module(inputs).item()
    return survey


def changed_modules(algorithm: str, survey: Survey) -> Counter[nn.Module]:
    """The modules at which this class of Captum's changes the gradient, with how often each ran."""
    kinds = SUPPORTED_NON_LINEAR if algorithm in DEEPLIFT else (nn.ReLU,) if algorithm in GUIDED else ()
    return Counter({module: count for module, count in survey.calls.items() if type(module) in kinds})


class _OneForEachCall(nn.Module):
    """Stands in for a module without weights that runs several times in a pass, and gives each call its own copy."""

    def __init__(self, module: nn.Module, calls: int) -> None:
        super().__init__()
        self.copies = nn.ModuleList(deepcopy(module) for _ in range(calls))
        self._in_turn = cycle(self.copies)

    def forward(self, inputs: Tensor) -> Tensor:
        return next(self._in_turn)(inputs)


@contextmanager
def without_reuse(model: nn.Module, calls: Counter[nn.Module]) -> Iterator[None]:
    """Within the block, replace each module that runs more than once in a pass by one copy for each of its `calls`.

    Captum keeps one input and output for each module, so DeepLift fails on a reused ReLU, as in torchvision's ResNets.
    """
    stand_ins = {module: _OneForEachCall(module, count) for module, count in calls.items() if count > 1}
    with ExitStack() as stack:
        for name, module in list(model.named_modules(remove_duplicate=False)) if stand_ins else ():
            if module in stand_ins:
                parent, _, attribute = name.rpartition(".")
                stack.callback(setattr, model.get_submodule(parent), attribute, module)
                setattr(model.get_submodule(parent), attribute, stand_ins[module])
        yield


def caveat_of(algorithm: str, survey: Survey, adds_up: bool) -> str | None:
    """Say how this class falls short of its name on the surveyed model. None if it does not.

    `adds_up` says whether DeepLift's scores sum to the output's change from the baseline, as the method promises.
    """
    changed = changed_modules(algorithm, survey)
    subject = f"On this model, Captum's {algorithm}"
    if algorithm in DEEPLIFT and not changed:
        return (
            f"{subject} is only the gradient times the difference from the baseline, since the model has none of the "
            "non-linear modules that Captum has a rule for, such as nn.ReLU. Report it as that."
        )
    if algorithm in DEEPLIFT and not adds_up:
        kinds = ", ".join(sorted({f"nn.{type(module).__name__}" for module in changed}))
        return (
            f"{subject} is only partly DeepLIFT: its scores do not add up to the output's change from the baseline. "
            f"Captum applies its rules only at {kinds}, and takes the plain gradient elsewhere. Report it as that."
        )
    if algorithm in GUIDED and not changed:
        return f"{subject} takes only the plain gradient, since the model has no nn.ReLU module. Report it as that."
    if algorithm in GUIDED and changed.total() < survey.activations:
        return (
            f"{subject} changes the gradient at only {changed.total()} of {survey.activations} activation functions, "
            "since the others are not nn.ReLU modules. Say so if you report it."
        )
    return None
