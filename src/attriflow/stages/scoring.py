"""Scoring explanations with one family of metrics, whether or not that takes a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.declarations.metric import declaration
from attriflow.files import write_json
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.judging import judge
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.stages import result_files
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import EvaluateSettings


@dataclass(kw_only=True)
class ScoringInputs:
    test: FinishedJob
    explanations: list[FinishedJob]
    references: list[FinishedJob]
    source: FinishedJob | None
    """The download, for a family that reads the benchmark's own files."""


def make_context(settings: EvaluateSettings, inputs: ScoringInputs) -> Context:
    references = {
        result.provenance.reference: result_files.read_rationales(result.folder) for result in inputs.references
    }
    source = inputs.source.folder if inputs.source else Path(settings.path or ".")
    return Context(None, Evaluation(**settings.evaluation), settings.seed, references, source, unit=settings.units.unit)


def read_cases(
    settings: EvaluateSettings, inputs: ScoringInputs, methods: list[str], job: RunningJob
) -> Iterator[Case]:
    """One example at a time, reading these methods' files side by side."""
    shards = {method: [one for one in inputs.explanations if one.provenance.method == method] for method in methods}
    readers = {
        method: chain.from_iterable(result_files.read_attributions(shard.folder) for shard in own)
        for method, own in shards.items()
        if not any(shard.read("notes.json")["skipped"] for shard in own)
    }
    records = {record.id: record for record in inputs.test.examples(*settings.rows)}
    for done, rows_by_method in enumerate(zip(*readers.values(), strict=True)):
        case = Case(records[rows_by_method[0][0]], 0, {})
        for method, (example_id, rows) in zip(readers, rows_by_method, strict=True):
            assert example_id == case.record.id, "explain jobs keep the split's order"
            for variant, case.predicted, explanation in rows:
                case.explanations.setdefault((method, variant), explanation)
                case.by_target.setdefault((method, variant), {})[explanation.target] = explanation
        job.progress(done, len(records))
        yield case


def _kept_rounds(settings: EvaluateSettings, job: RunningJob) -> list[dict[str, str]]:
    """Those of the job's last result that still hold, with each method's name then and now.

    A round stands or falls whole, so that a rerun can repeat it.
    """
    # A family that is not sharded notes findings on all its methods together.
    if not job.earlier or not METRICS.get(settings.metric).sharded:
        return []
    assert job.earlier.provenance.portion and job.portion
    then, now = job.earlier.provenance.portion.explanations, job.portion.explanations
    names = {method: method for method, digest in then.items() if now.get(method) == digest}
    new = {digest: method for method, digest in now.items() if method not in names}
    names |= {method: new.pop(digest) for method, digest in then.items() if method not in names and digest in new}
    rounds = [methods for methods in job.earlier.provenance.rounds if names.keys() >= set(methods)]
    return [{method: names[method] for method in methods} for methods in rounds]


def _rounds_left(settings: EvaluateSettings, inputs: ScoringInputs, kept: list[str]) -> list[list[str]]:
    left = [
        method for method in dict.fromkeys(one.provenance.method for one in inputs.explanations) if method not in kept
    ]
    tracked = [[method for method in methods if method in left] for methods in settings.rounds]
    others = [method for method in left if method not in chain(*tracked)]
    return [methods for methods in (*tracked, others) if methods]


def _kept_rows(job: RunningJob, file: str, names: dict[str, str]) -> list[result_files.ValueRow]:
    rows = pq.read_table(job.earlier.folder / file).to_pylist() if job.earlier and names else []
    return [row | {"method": names[row["method"]]} for row in rows if row["method"] in names]


def score(
    settings: EvaluateSettings,
    inputs: ScoringInputs,
    context: Context,
    labels: list[str],
    job: RunningJob,
    completed: Callable[[Case], Case] = lambda case: case,
) -> None:
    """Write the values, and note which metrics they belong to."""
    family, name = METRICS.get(settings.metric), settings.at.metric
    # A built-in family under another name marks its metrics with that name.
    ending = "" if family.plugin or name == family.name else f"/{name}"
    files = [result_files.VALUES, *map(result_files.ALTERNATIVE_VALUES.format, range(len(settings.alternatives)))]
    rounds = _kept_rounds(settings, job)
    names = {then: now for methods in rounds for then, now in methods.items()}
    job.facts.rounds, kept = [list(methods.values()) for methods in rounds], list(names.values())
    rows = [_kept_rows(job, file, names) for file in files]
    if kept:
        job.say(f"keeps the values of {', '.join(kept)}")
    for methods in _rounds_left(settings, inputs, kept):
        job.facts.rounds.append(methods)
        cases = map(completed, read_cases(settings, inputs, methods, job))
        with job.computing():
            for choice, case, key, found in judge(
                family, name, settings.options, settings.alternatives, cases, context
            ):
                named = {metric + ending: value for metric, value in found.items()}
                classes = labels[case.record.label], labels[case.predicted]
                rows[choice] += result_files.value_rows(key, case.record.id, *classes, named)
    metrics = {str(row["metric"]).removesuffix(ending) for row in chain(*rows)}
    for file, own in zip(files, rows, strict=True):
        result_files.write_values(job.out, own, file)
    undeclared = [metric for metric in sorted(metrics) if not declaration(metric, family.metrics_named(name))]
    described = [family.load().describe(metric).model_dump() for metric in undeclared]
    yielded = sorted(metric + ending for metric in metrics)
    write_json(job.out / "notes.json", {"metrics": yielded, "described": described, **context.notes})
