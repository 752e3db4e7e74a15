"""Searches in autograd's graph, with our one use of its private API: the order in which nodes were made."""

from collections.abc import Callable, Collection, Iterator

from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node


def edges(output: Tensor, dead_ends: Collection[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield each edge (later node, earlier node) of autograd's graph behind `output`, stopping at the `dead_ends`."""
    waiting = [output.grad_fn] if output.grad_fn else []
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if node in dead_ends:
            continue
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier.next_functions:
                yield node, earlier
                if earlier not in seen:
                    waiting.append(earlier)
                    seen.add(earlier)


def nearest(output: Tensor, is_match: Callable[[Node], bool]) -> list[Node]:
    """The first node that `is_match` accepts on each path from the output back to the input."""
    waiting = [output.grad_fn] if output.grad_fn else []
    seen, matches = set(waiting), []
    while waiting:
        node = waiting.pop()
        if is_match(node):
            matches.append(node)
            continue
        unseen = {earlier for earlier, _ in node.next_functions if earlier is not None} - seen
        waiting += unseen
        seen |= unseen
    return matches


def bottlenecks(output: Tensor, candidates: list[Node], dead_ends: Collection[Node]) -> list[bool]:
    """For each candidate node, whether every path from the output to the input passes through it."""
    steps = [(later._sequence_nr(), earlier._sequence_nr()) for later, earlier in edges(output, dead_ends)]
    reached = {earlier for _, earlier in steps}
    numbers = [node._sequence_nr() for node in candidates]
    return [number in reached and not any(earlier < number < later for later, earlier in steps) for number in numbers]


def foreign_function(output: Tensor, allowed: Collection[type]) -> str | None:
    """The name of a custom autograd function behind `output`, other than the `allowed` ones, or None if there is none.

    Such a function has its own backward pass, which the attribution method cannot modify.
    """
    nodes = {node for edge in edges(output, ()) for node in edge}
    names = {type(node).__name__.removesuffix("Backward") for node in nodes if isinstance(node, BackwardCFunction)}
    return min(names - {function.__name__ for function in allowed}, default=None)
