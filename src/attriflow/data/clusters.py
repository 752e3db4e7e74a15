"""Which examples are not independent of each other: those that share an input, a group, a document or a context."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from attriflow.data.copies import Key, folded, without_punctuation
from attriflow.data.records import Record

Links = dict[str, list[Key]]
"""For each example's id, the things that put it into one cluster with every other example that has them."""

_CONTEXTS = {"context", "contexts", "premise", "passage", "passages", "paragraph", "document", "documents", "text"}
_INSTRUCTIONS = {"instruction", "instructions", "system", "developer", "prompt", "task", "template"}
_MANY_CLUSTERS = 30
_LARGE_CLUSTER = 20
_LARGE_FIELD = 0.25
"""As a share of the input's characters."""


def find_links(records: Sequence[Record], inputs: Mapping[str, Key], explained: Sequence[str] | None = None) -> Links:
    """`inputs` has the `input_key` of each id, and `explained` the fields whose units are ranked, if not all.

    A document or a context that joins all the examples is what the study is about, and links nothing. Nor does another
    field with few values, such as an instruction, or a question that is asked of every context, unless the
    explanations are mostly about it.
    """
    links: Links = {record.id: [("input", *without_punctuation(inputs[record.id]))] for record in records}
    for record in records:
        links[record.id] += [("group", record.group)] if record.group else []
    if any(record.documents for record in records):
        documents: Links = {record.id: [("document", name) for name in record.documents] for record in records}
        links = _joined(links, documents, may_be_few=True)
    fields, lengths = _fields(records)
    contexts = [name for name in fields if name.casefold() in _CONTEXTS]
    contexts = contexts or [name for name in fields if name.casefold() not in _INSTRUCTIONS][:1]
    # A chat's long messages may be a few fixed demonstrations.
    is_chat = any(record.parts.roles for record in records[:1])
    large = [name for name in fields if lengths[name] >= _LARGE_FIELD * sum(lengths.values()) and not is_chat]
    contexts += explained or [name for name in large if name.casefold() not in _INSTRUCTIONS]
    for name in dict.fromkeys([*contexts, *fields]):
        links = _joined(links, fields.get(name, {}), may_be_few=name in contexts)
    return links


def _fields(records: Sequence[Record]) -> tuple[dict[str, Links], dict[str, float]]:
    """Each field's texts as links, the longest field first, and its mean length. Its passages' order does not count."""
    fields: dict[str, Links] = defaultdict(dict)
    lengths: dict[str, list[int]] = defaultdict(list)
    for record in (record for record in records if "parts" in record.extra):
        for name, content in record.parts.as_given().items():
            if texts := sorted(filter(None, map(folded, [content] if isinstance(content, str) else content))):
                fields[name][record.id] = [("field", *without_punctuation(tuple(texts)))]
                lengths[name].append(sum(map(len, texts)))
    mean_lengths = {name: fmean(sizes) for name, sizes in lengths.items()}
    return {name: fields[name] for name in sorted(fields, key=lambda name: -mean_lengths[name])}, mean_lengths


def _joined(links: Links, further: Links, may_be_few: bool) -> Links:
    """`links` with the `further` ones, unless those would leave too few clusters."""
    joined = {name: [*keys, *further.get(name, ())] for name, keys in links.items()}
    sizes = Counter(cluster_numbers(list(joined), joined).values())
    are_few = len(sizes) < min(_MANY_CLUSTERS, math.sqrt(len(joined))) or 2 * max(sizes.values()) > len(joined)
    return links if len(sizes) == 1 or (are_few and not may_be_few) else joined


def cluster_numbers(ids: Sequence[str], links: Links) -> dict[str, int]:
    """The cluster of each of these examples, counted from 0 in their order. Clusters that overlap are joined."""
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(ids)
    first_with: dict[Key, str] = {}
    for name in ids:
        for key in links[name]:
            clusters.merge(first_with.setdefault(key, name), name)
    numbers: dict[str, int] = {}
    return {name: numbers.setdefault(clusters[name], len(numbers)) for name in ids}


def are_large(clusters: Mapping[str, int]) -> bool:
    """Whether the average example's cluster is so large that a random draw would return to it again and again."""
    return sum(size**2 for size in Counter(clusters.values()).values()) > _LARGE_CLUSTER * len(clusters)


def spread_over(clusters: Mapping[str, int], records: Sequence[Record]) -> list[Record]:
    """The first record of each cluster, then the second of each, and so on."""
    taken: Counter[int] = Counter()
    turn = {}
    for record in records:
        turn[record.id] = taken[clusters[record.id]]
        taken[clusters[record.id]] += 1
    return sorted(records, key=lambda record: turn[record.id])
