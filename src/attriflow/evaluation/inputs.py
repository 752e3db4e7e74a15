"""Turning the lists that a user gives to `evaluate` into the records that a study would read from a data set."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import cast

import pandas as pd

from attriflow.analysis.slicing import ExampleFacts, Slicing, choose_slices
from attriflow.data.cells import cell_text, name_key
from attriflow.data.clusters import cluster_numbers, find_links
from attriflow.data.copies import content_key, fingerprint, without_punctuation
from attriflow.data.readers.lists import listed_items
from attriflow.data.records import Record, require_unique_ids
from attriflow.data.references.given import read_given
from attriflow.data.references.rationales import Rationale
from attriflow.data.sources.columns import label_index
from attriflow.data.text.parts import Input
from attriflow.data.text.words import count_words
from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.methods.examples import Model, ScoredUnits
from attriflow.metrics.registry import BUILT_IN_SLICES
from attriflow.tasks.protocol import task_for

_UNNAMED_REFERENCE = "reference"


def one_for_each(argument: str, values: object, count: int) -> list[object]:
    """A list, an array, a tensor or a column of a data frame, as a list of `count` plain values."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise AttriflowError(f"'{argument}' must be a list with an entry for each input, not {values!r:.60}.")
    listed = [None if value is pd.NA else plain(sorted(value) if isinstance(value, Set) else value) for value in values]
    if len(listed) != count:
        raise AttriflowError(f"'{argument}' has {len(listed)} entries for {count} inputs. Give one for each.")
    return listed


def require_one_order(inputs: object, arguments: Mapping[str, object]) -> None:
    """Refuse a pandas column among the `arguments` that has the same rows as `inputs`, but in another order.

    Entries are matched by position. Columns within a mapping or a list of mappings are examined too.
    """
    if not isinstance(inputs, pd.Series | pd.DataFrame):
        return
    for name, values in arguments.items():
        is_column = isinstance(values, pd.Series | pd.DataFrame)
        rows = cast(pd.Series, values).index if is_column else inputs.index
        if not rows.equals(inputs.index) and set(rows) == set(inputs.index):
            raise AttriflowError(
                f"'{name}' has the rows of 'inputs' in another order. Take both from one data frame, or pass lists."
            )
        for nested in values if isinstance(values, list | tuple) else [values]:
            if isinstance(nested, Mapping):
                require_one_order(inputs, {f"{name}[{key!r}]": value for key, value in nested.items()})


def make_records(model: Model, inputs: object, ids: object, true_labels: object, groups: object) -> list[Record]:
    """A record for each input. Without `ids`, they are numbered from 1, as a study numbers the rows of a table."""
    sources = model.checked(inputs)
    count = len(sources)
    if not count:
        raise AttriflowError("'inputs' is empty. Give at least ten inputs, since fewer allow no verdict.")
    example_ids = [cell_text(name) for name in one_for_each("ids", range(1, count + 1) if ids is None else ids, count)]
    if "" in example_ids:
        raise AttriflowError(f"Row {example_ids.index('')} (counting from 0) has an empty id. Give each its own id.")
    records = [
        Record(name, 0, image=source) if model.inputs == "image" else Record.of(name, 0, cast(Input, source))
        for name, source in zip(example_ids, sources, strict=True)
    ]
    require_unique_ids(records)
    if groups is not None:
        for record, group in zip(records, one_for_each("groups", groups, count), strict=True):
            record.group = cell_text(group) or None
    if true_labels is not None:
        _add_labels(model, records, one_for_each("true_labels", true_labels, count))
    return records


def _add_labels(model: Model, records: Sequence[Record], true_labels: Sequence[object]) -> None:
    """Give each record its true class, or for a model that responds, the answers that count as right."""
    if not (model.kind.has_classes or model.kind.has_response):
        raise AttriflowError(f"There is no right or wrong for {model.kind.output}. Leave 'true_labels' out.")
    class_names = task_for(model.kind).class_names(model, [])
    for record, label in zip(records, true_labels, strict=True):
        place = f"'true_labels', example {record.id}"
        if model.kind.has_classes:
            if isinstance(label, bool) and name_key(label) not in map(name_key, class_names):
                label = int(label)
            record.label = label_index(label, class_names, None, place, "Give the model's labels, or their indices.")
            continue
        listed = listed_items(label)  # SQuAD writes {"text": [...], "answer_start": [...]}.
        items = [
            item.get("text", item) if isinstance(item, dict) else item
            for item in ([label] if listed is None else listed)
        ]
        if not all(isinstance(item, str | int | float | None) for item in items):
            raise AttriflowError(f"{place}: expected the right answer as a text, or a list of them, not {label!r:.60}.")
        answers = [cell_text(item).strip() for item in items]
        if not any(answers):
            raise AttriflowError(f"{place}: the right answer is empty. Fill it in, or remove the example.")
        record.extra["answers"] = list(filter(None, answers))


def read_references(
    references: object, records: Sequence[Record], scored: ScoredUnits
) -> dict[str, dict[str, Rationale]]:
    """Each reference's rationales by the example's id. A bare list is one reference, with the name "reference"."""
    if references is None:
        return {}
    if records[0].text is None:
        raise AttriflowError("'references' mark the words of texts. Leave them out for images.")
    by_name = references if isinstance(references, Mapping) else {_UNNAMED_REFERENCE: references}
    if unfit := [name for name in by_name if not isinstance(name, str) or not name or "/" in name]:
        raise AttriflowError(f"'references' has the name {unfit[0]!r}. Write {{'human': [an entry for each input]}}.")
    return {
        name: read_given(
            name, one_for_each(f"references[{name!r}]", entries, len(records)), records, scored.fields or ()
        )
        for name, entries in by_name.items()
    }


def read_slices(slices: object, model: Model, records: Sequence[Record], has_true_labels: bool) -> list[Slicing]:
    """The ways in which `slices` divides the records. A way that does not fit them is refused.

    An entry is "length", "correct" or "class", or a mapping from a name to a value for each record.
    """
    names: list[str] = []
    columns: dict[str, list[object]] = {}
    for entry in [slices] if isinstance(slices, str | Mapping) or not isinstance(slices, Iterable) else slices:
        if isinstance(entry, Mapping):
            for name, values in entry.items():
                columns[str(name)] = one_for_each(f"slices[{name!r}]", values, len(records))
                names.append(f"column:{name}" if name in BUILT_IN_SLICES else str(name))
        elif isinstance(entry, str) and entry in BUILT_IN_SLICES:
            names.append(entry)
        else:
            raise AttriflowError(
                f"'slices' has {entry!r:.60}. Write 'length', 'correct', 'class', or {{'topic': each input's topic}}."
            )
    if not has_true_labels and {"correct", "class"} & set(names):
        raise AttriflowError("Slices by 'correct' and by 'class' need the 'true_labels'. Give them.")
    lengths = [count_words(record.text or "") for record in records] if model.inputs == "text" else None
    facts = ExampleFacts([record.id for record in records], lengths, columns, model.kind.has_classes, has_true_labels)
    slicings = choose_slices(names, facts)
    if reasons := [slicing.skipped for slicing in slicings if slicing.skipped]:
        raise AttriflowError(f"{reasons[0]} Remove it from 'slices'.")
    return slicings


def find_clusters(model: Model, records: Sequence[Record], scored: ScoredUnits) -> dict[str, int]:
    """The number of each example's cluster, by its id. Empty if all the examples are independent.

    Examples form a cluster if they are copies, or share a group or a context.
    """
    inputs = {record.id: fingerprint(without_punctuation(content_key(record, model.kind))) for record in records}
    links = find_links(records, inputs, list(scored.fields or ()))
    clusters = cluster_numbers(list(links), links)
    return clusters if len(set(clusters.values())) < len(clusters) else {}
