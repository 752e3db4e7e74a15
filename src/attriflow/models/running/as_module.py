"""A function that runs a model, wrapped as a torch module for libraries that need one, such as Captum."""

from collections.abc import Callable

from torch import Tensor, nn


class ExplainedOutput(nn.Module):
    """A module from a batch of embeddings or pixels to the explained output (n,) of one example."""

    def __init__(self, model: nn.Module, run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.input = nn.Identity()
        """A layer that only passes the embeddings or pixels on, for methods that attribute to a layer."""
        self.model = model
        """The real model, whose modules can be hooked."""
        self._run = run
        self.training = False

    def forward(self, inputs: Tensor) -> Tensor:
        return self._run(self.input(inputs))
