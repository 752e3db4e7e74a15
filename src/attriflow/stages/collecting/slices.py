"""Dividing each data set's test examples into the slices that the config's `evaluation.slices` asks for."""

from pathlib import Path

from attriflow.analysis.slicing import ExampleFacts, Slicing, choose_slices, skipped_slicing
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.further_columns import read_columns
from attriflow.errors import AttriflowError
from attriflow.metrics.registry import slice_column
from attriflow.stages.prepare import _length_function, _load_tokenizer
from attriflow.study.config.study import Study
from attriflow.study.plan.slice_columns import absent_columns


def read_slices(study: Study, finished: FinishedJobs) -> dict[str, list[Slicing]]:
    """The ways in which each data set's examples are divided. Empty if the config asks for no slices.

    A column that only some data sets have is skipped on the others. One that none has raises an error.
    """
    if not study.evaluation.slices:
        return {}
    tests = {job.provenance.dataset: job for job in finished.select("prepare", split="test")}
    paths = {name: _data_path(study, name, finished) for name in tests}
    facts = {name: _example_facts(study, test, paths[name], finished) for name, test in tests.items()}
    is_unread = any(
        all(column not in known.columns for known in facts.values()) for column in study.evaluation.slice_columns
    )
    # In an incomplete study, the column may belong to a data set that is missing.
    if is_unread and len(tests) == len(study.datasets) and (problems := list(absent_columns(study, paths))):
        raise AttriflowError("\n".join(problems))
    entries = dict.fromkeys(study.evaluation.slices)
    return {name: [_slicing(entry, known) for entry in entries] for name, known in facts.items()}


def _slicing(entry: str, facts: ExampleFacts) -> Slicing:
    if slice_column(entry) not in (None, *facts.columns):
        return skipped_slicing(entry, "this data set has no such column")
    return choose_slices([entry], facts)[0]


def _data_path(study: Study, name: str, finished: FinishedJobs) -> Path | None:
    """Where the named data set's own files are. None for one that is generated, or shares another's download."""
    if local := study.datasets[name].path:
        return Path(local)
    download = finished.by_key.get(f"downloads/data/{name}")
    return download.folder if download else None


def _example_facts(study: Study, test: FinishedJob, path: Path | None, finished: FinishedJobs) -> ExampleFacts:
    """The lengths and further cells of the examples in the split `test`, whose data set's files are at `path`."""
    name, columns = test.provenance.dataset, study.evaluation.slice_columns
    dataset, records = study.datasets[name], test.examples()
    ids = [record.id for record in records]
    # If the examples were drawn from ranges of length, those are the slices too.
    buckets = dataset.length_buckets
    tokenizer = finished.by_key.get(f"downloads/tokenizers/{name}") if buckets else None
    length = _length_function(_load_tokenizer(tokenizer) if tokenizer else None)
    return ExampleFacts(
        ids=ids,
        lengths=[length(record.text or "") for record in records] if dataset.inputs == "text" else None,
        columns=read_columns(path, dataset, columns, ids) if path and columns else {},
        has_classes=dataset.kind.has_classes,
        is_judged=dataset.is_judged,
        length_unit="tokens" if tokenizer else "words",
        length_edges=buckets.edges if buckets else (),
    )
