"""Finding the clusters of examples: those that share an input, a group, a document or a context, and so are not
independent of each other."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from attriflow.data.copies import Key, fold_text, without_punctuation
from attriflow.data.records import Record

Links = dict[str, list[Key]]
"""For each example's id, the keys of what it may share with others. Examples with a key in common form a cluster."""

_CONTEXTS = {"context", "contexts", "premise", "passage", "passages", "paragraph", "document", "documents", "text"}
"""The names of fields that usually hold a context, which several examples may share."""
_INSTRUCTIONS = {"instruction", "instructions", "system", "developer", "prompt", "task", "template"}
"""The names of fields that usually hold a fixed instruction."""
_MANY_CLUSTERS = 30
"""This many clusters are enough, however many examples there are."""
_LARGE_CLUSTER = 20
"""A cluster with more examples than this counts as large."""
_LARGE_FIELD = 0.25
"""A field with at least this share of the input's characters counts as a context."""


def find_links(records: Sequence[Record], inputs: Mapping[str, Key], explained: Sequence[str] | None = None) -> Links:
    """For each record, the keys that join it with others: its input, its group, its documents and its fields' texts.

    `inputs` has the `input_key` of each id. `explained` names the fields whose units get scores, if not all do.

    A document or a context that joins all the examples is what the study is about, and links nothing. Nor does another
    field with few values, such as an instruction or a question that is asked of every context, unless the explanations
    are mostly about that field.
    """
    links: Links = {record.id: [("input", *without_punctuation(inputs[record.id]))] for record in records}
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
    """By field name, the links that the field's texts make, and the texts' mean length.

    The longest field comes first. Two texts with the same passages in another order are linked too.
    """
    fields: dict[str, Links] = defaultdict(dict)
    lengths: dict[str, list[int]] = defaultdict(list)
    for record in records:
        if "parts" not in record.extra:
            continue
        for name, content in record.parts.as_given().items():
            passages = [content] if isinstance(content, str) else content
            if texts := sorted(filter(None, map(fold_text, passages))):
                fields[name][record.id] = [("field", *without_punctuation(tuple(texts)))]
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
    """For each id, the number of its cluster, counted from 0 in the order of `ids`. Clusters that overlap are
    joined."""
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(ids)
    first_with_key: dict[Key, str] = {}
    for example_id in ids:
        for key in links[example_id]:
            clusters.merge(first_with_key.setdefault(key, example_id), example_id)
    numbers: dict[str, int] = {}
    return {example_id: numbers.setdefault(clusters[example_id], len(numbers)) for example_id in ids}


def are_clusters_large(clusters: Mapping[str, int]) -> bool:
    """Whether the average example's cluster is so large that a random draw would return to it again and again."""
    return sum(size**2 for size in Counter(clusters.values()).values()) > _LARGE_CLUSTER * len(clusters)


def spread_over_clusters(clusters: Mapping[str, int], records: Sequence[Record]) -> list[Record]:
    """The records reordered: the first of each cluster, then the second of each, and so on."""
    seen_in_cluster: Counter[int] = Counter()
    rank_in_cluster = {}
    for record in records:
        rank_in_cluster[record.id] = seen_in_cluster[clusters[record.id]]
        seen_in_cluster[clusters[record.id]] += 1
    return sorted(records, key=lambda record: rank_in_cluster[record.id])
