"""The choices in which one-pass methods differ. The forward pass is the model's own under all of them.

To add a rule set:

- If an existing field expresses your rule, only add a value. Otherwise add a field, and read `call.trace.rules` in the
  rule for that operation, in `methods/onepass/rules_*.py`. Its docstring says what it computes, and whose rule that is.
- Write a method that calls `one_pass` with it, as `methods/baselines/attnlrp.py` does, and declare it in the registry.
- Test it against explicit matrices, as `tests/methods/onepass/test_rule_sets.py` does.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gammas:
    """The gamma rule's parameter for each kind of layer: the extra weight of a term that has the output's sign."""

    convolution: float
    linear: float


@dataclass(frozen=True)
class RuleSet:
    """One method's choices of how the gradient passes the operations that are not affine."""

    name: str
    conserves: bool
    """Whether the input's part and the constants' parts sum to the output. Then that is checked on every example."""
    product: str = "symmetric"
    """The rule for a product of two input-dependent factors, as in SwiGLU. `symmetric` gives half of the gradient to
    each. `gate` holds the factor that comes from an activation function fixed."""
    follows_attention: bool = False
    """Whether softmax passes its true gradient on to queries and keys. Otherwise its weights are held fixed."""
    residual_gamma: float = 0.0
    """ResLRP's gamma: at a skip connection's sum, a branch with the sum's sign counts 1 + gamma times. 0 is off."""
    layer_gammas: Gammas | None = None
    """The gamma rule on convolutions and linear layers. If None, they pass their true gradient."""
    softmax_temperature: float = 1.0
    """The temperature of softmax in the backward pass, under `follows_attention`. The gradient of its input z is then
    s (g - sum(g s)), with s = softmax(z / temperature)."""
    true_activations: bool = False
    """Whether an activation function f passes its true gradient f'(x). Otherwise it passes (f(x) - f(0)) / x."""


OMENN = RuleSet("OMENN", conserves=True)
"""OMENN's rules, which treat every layer as an affine map for the given input (Wróbel et al., arXiv 2412.02399)."""
ATTNLRP = RuleSet("AttnLRP", conserves=False, follows_attention=True)
"""OMENN's rules, but with relevance also flowing through the attention weights (Achtibat et al., arXiv 2402.05602)."""
RESLRP = RuleSet("ResLRP", conserves=False, follows_attention=True, residual_gamma=1.0)
"""AttnLRP, with a gamma rule at each residual sum (arXiv 2609.17152)."""
GIM = RuleSet("GIM", conserves=False, follows_attention=True, softmax_temperature=2.0, true_activations=True)
"""AttnLRP's rules, but the backward pass takes softmax at temperature 2, and activation functions' true gradients.

See Edin et al., arXiv 2505.17630.
"""
