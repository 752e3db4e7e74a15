"""The engine of the methods that take one forward and one backward pass.

`engine.py` runs the passes. Meanwhile `dispatch.py` sends each torch operation to its *rule*, a function in one of the
`rules_*.py` files that computes the operation and says how the gradient goes back through it. `rule_sets.py` holds the
choices in which the methods differ. The package uses these words, which `trace.py` and `cells.py` explain further:

- A *constant* is a tensor that does not depend on the model's input, such as a weight or a bias.
- A *signal* depends on the input, and is affine in it once the gates are held fixed.
- A *gate* depends on the input too, but is held fixed as a factor of a signal, as attention's weights are in OMENN.
- The *cells* of a tensor say which pixels or tokens each of its entries stands for.
- The *weight part* of an output is the input times its gradient. The *bias part* is what the constants contribute.

The rules' docstrings write g for the incoming gradient, and name these sources:

- OMENN: Wróbel et al., arXiv 2412.02399. We know it from reviews and summaries, and so cite no section.
- AttnLRP: Achtibat et al., arXiv 2402.05602. Equations and propositions are numbered as the authors' `lxt` cites them.
- GIM: Edin et al., arXiv 2505.17630, as the authors' package `corticph/gim` computes it.
- ResLRP: arXiv 2609.17152.
"""
