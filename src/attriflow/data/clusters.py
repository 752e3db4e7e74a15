"""Finding the clusters of examples: those that share an input, a group, a document or a context, and so are not
independent of each other."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from attriflow.data.copies import Key, fingerprint, fold_text, without_punctuation
from attriflow.data.records import Record

Links = dict[str, list[Key]]
"""For each example's id, keys such as `("group", "alice")` for the things that it may share with other examples.

Examples with a key in common are not independent of each other, and form one cluster.
"""

_CONTEXTS = {"context", "contexts", "premise", "passage", "passages", "paragraph", "document", "documents", "text"}
"""The names of fields that usually hold a context, which several examples may share."""
_INSTRUCTIONS = {"instruction", "instructions", "system", "developer", "prompt", "task", "template"}
"""The names of fields that usually hold a fixed instruction."""
_MANY_CLUSTERS = 30
"""`_add_links` never finds the clusters too few if there are this many, however many examples there are."""
_LARGE_CLUSTER = 20
"""Clusters count as large if the average example is in a cluster with more examples than this."""
_LARGE_FIELD = 0.25
"""A named text of an input counts as a context, which examples may share, if it has this share of the characters or
more."""


def find_links(records: Sequence[Record], inputs: Mapping[str, str], explained: Sequence[str] | None = None) -> Links:
    """For each example's id, keys for what it may share with others: its input, group, documents and fields' texts.

    Examples with a key in common form a cluster. `inputs` has a hash of each id's input, without its punctuation.
    `explained` names the input fields that get attribution scores, if not all do.

    A document or a context that would join all examples into one cluster is what the study is about, and gives no keys.
    Nor does another field with few values, such as an instruction or a question that is asked of every context, unless
    the explanations are mostly about that field.
    """
    links: Links = {record.id: [("input", inputs[record.id])] for record in records}
    for record in records:
        if record.group:
            links[record.id].append(("group", record.group))
    if any(record.documents for record in records):
        documents: Links = {record.id: [("document", name) for name in record.documents] for record in records}
        links = _add_links(links, documents, may_be_few=True)
    fields, lengths = _field_links(records)
    contexts = [name for name in fields if name.casefold() in _CONTEXTS]
    if not contexts:  # The longest field that is no instruction is taken for the context.
        contexts = [name for name in fields if name.casefold() not in _INSTRUCTIONS][:1]
    # A chat's long messages may be a few fixed demonstrations.
    is_chat = any(record.parts.roles for record in records[:1])
    large_fields = [name for name in fields if lengths[name] >= _LARGE_FIELD * sum(lengths.values()) and not is_chat]
    contexts += explained or [name for name in large_fields if name.casefold() not in _INSTRUCTIONS]
    for name in dict.fromkeys([*contexts, *fields]):
        links = _add_links(links, fields.get(name, {}), may_be_few=name in contexts)
    return links


def _field_links(records: Sequence[Record]) -> tuple[dict[str, Links], dict[str, float]]:
    """Two dicts by input field: each example's key for its text in that field, and the mean length of those texts.

    The first dict begins with the longest field. Two texts with the same passages in another order get the same key.
    """
    fields: dict[str, Links] = defaultdict(dict)
    lengths: dict[str, list[int]] = defaultdict(list)
    for record in records:
        if "parts" not in record.extra:
            continue
        for name, content in record.parts.as_given().items():
            passages = [content] if isinstance(content, str) else content
            if texts := sorted(filter(None, map(fold_text, passages))):
                fields[name][record.id] = [("field", fingerprint(without_punctuation(tuple(texts))))]
                lengths[name].append(sum(map(len, texts)))
    mean_lengths = {name: fmean(sizes) for name, sizes in lengths.items()}
    return {name: fields[name] for name in sorted(fields, key=lambda name: -mean_lengths[name])}, mean_lengths


def _add_links(links: Links, new_links: Links, may_be_few: bool) -> Links:
    """`links` together with `new_links`, or `links` alone if the new ones would join all examples into one cluster.

    Unless `may_be_few` is set, the new links are also left out if they give few clusters, or one with most examples.
    """
    joined = {example_id: [*keys, *new_links.get(example_id, ())] for example_id, keys in links.items()}
    sizes = Counter(cluster_numbers(list(joined), joined).values())
    are_few = len(sizes) < min(_MANY_CLUSTERS, math.sqrt(len(joined))) or 2 * max(sizes.values()) > len(joined)
    return links if len(sizes) == 1 or (are_few and not may_be_few) else joined


def cluster_numbers(ids: Sequence[str], links: Links) -> dict[str, int]:
    """For each id, the number of its cluster, counted from 0 in the order of `ids`.

    Two examples are in one cluster if they have a key of `links` in common, directly or through other examples.
    """
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(ids)
    first_with_key: dict[Key, str] = {}
    for example_id in ids:
        for key in links[example_id]:
            clusters.merge(first_with_key.setdefault(key, example_id), example_id)
    numbers: dict[str, int] = {}
    return {example_id: numbers.setdefault(clusters[example_id], len(numbers)) for example_id in ids}


def are_clusters_large(clusters: Mapping[str, int]) -> bool:
    """Whether the average example is in a cluster of more than `_LARGE_CLUSTER` dependent examples.

    A random sample would then take many examples from the same few clusters. `clusters` has each id's cluster number.
    """
    return sum(size**2 for size in Counter(clusters.values()).values()) > _LARGE_CLUSTER * len(clusters)


def spread_over_clusters(clusters: Mapping[str, int], records: Sequence[Record]) -> list[Record]:
    """The records reordered: the first of each cluster, then the second of each, and so on."""
    seen_in_cluster: Counter[int] = Counter()
    rank_in_cluster = {}
    for record in records:
        rank_in_cluster[record.id] = seen_in_cluster[clusters[record.id]]
        seen_in_cluster[clusters[record.id]] += 1
    return sorted(records, key=lambda record: rank_in_cluster[record.id])
