"""Scoring explanations with one metric family: metrics that are computed together, such as `faithfulness`.

The stages `evaluate` and `evaluate_without_model` share this code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from pydantic import TypeAdapter

from attriflow.cache.finished import FinishedJob
from attriflow.data.references.rationales import Rationale
from attriflow.files import canonical_json, write_json
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.choices import described_by_family
from attriflow.metrics.judging import judged_rows
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.stages.common import result_files
from attriflow.stages.common.chunking import Steps, in_chunks
from attriflow.stages.common.failures import report_failures, take_failures
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.explaining_settings import EvaluateSettings

_RATIONALES = TypeAdapter(dict[str, Rationale])


@dataclass(kw_only=True)
class ScoringInputs:
    """The finished jobs whose outputs every evaluate job reads."""

    test: FinishedJob
    explanations: list[FinishedJob]
    references: list[FinishedJob]
    source: FinishedJob | None
    """The job that downloaded the data set, if the metrics read a benchmark's own files, else None."""


def make_context(settings: EvaluateSettings, inputs: ScoringInputs) -> Context:
    """Build what metrics need besides the explanations: the evaluation's settings, the seed and the rationales.

    The context has no model yet. A stage that loads one adds it.
    """
    example_ids = [record.id for record in inputs.test.examples(*settings.rows)] if inputs.references else []
    references = {
        result.provenance.reference: _RATIONALES.validate_python(result.rationales(example_ids))
        for result in inputs.references
    }
    source = inputs.source.folder if inputs.source else Path(settings.path or ".")
    return Context(None, Evaluation(**settings.evaluation), settings.seed, references, source, unit=settings.units.unit)


def _shards_by_method(explanations: list[FinishedJob]) -> dict[str, list[FinishedJob]]:
    """Group the explain jobs by method, without the methods that could not explain this model.

    Methods are sorted by implementation and options, so renaming or reordering them in the config changes nothing. They
    share batches of perturbed inputs, so their order affects the last digits of the metric values.
    """
    shards: dict[str, list[FinishedJob]] = {}
    for shard in explanations:
        shards.setdefault(shard.provenance.method, []).append(shard)
    methods = [method for method in shards if not any(shard.read("notes.json")["skipped"] for shard in shards[method])]
    methods.sort(key=lambda method: canonical_json(shards[method][0].read("notes.json")))
    return {method: shards[method] for method in methods}


def _read_cases(settings: EvaluateSettings, inputs: ScoringInputs) -> Iterator[Case]:
    """Yield one example at a time with every method's explanations of it, reading the methods' files side by side."""
    readers = {
        method: chain.from_iterable(result_files.read_attributions(shard.folder) for shard in shards)
        for method, shards in _shards_by_method(inputs.explanations).items()
    }
    records = {record.id: record for record in inputs.test.examples(*settings.rows)}
    for rows_by_method in zip(*readers.values(), strict=True):
        case = Case(records[rows_by_method[0][0]], 0, {})
        for method, (example_id, rows) in zip(readers, rows_by_method, strict=True):
            assert example_id == case.record.id, "explain jobs keep the split's order"
            for variant, predicted, explanation in rows:
                case.predicted = predicted
                case.add((method, variant), explanation)
        yield case


def score(
    settings: EvaluateSettings,
    inputs: ScoringInputs,
    context: Context,
    labels: list[str],
    job: RunningJob,
    add_example: Callable[[Case], Case] = lambda case: case,
) -> None:
    """Compute the metrics for all the job's methods together, and write the values to Parquet files.

    One file is for the study's evaluation settings, and one for each alternative, which changes one of those settings.
    `add_example` can attach to each `Case` (one input with all its explanations) the `Example` that runs the model.
    """
    family, name = METRICS.get(settings.metric), settings.at.metric
    family.load()  # Its imports take seconds, which a rehearsal must not multiply by the number of examples.
    files = [result_files.VALUES, *map(result_files.ALTERNATIVE_VALUES.format, range(len(settings.alternatives)))]
    # An example with nothing to explain, such as an empty response, is in no method's file.
    first_method_shards = next(iter(_shards_by_method(inputs.explanations).values()), [])
    total = sum(result_files.count_explained(shard.folder) for shard in first_method_shards)
    numbered_cases = enumerate(_read_cases(settings, inputs))

    def cases_at(step: slice) -> Iterator[Case]:
        not_yet_saved = (case for position, case in numbered_cases if position >= step.start)
        return islice(not_yet_saved, step.stop - step.start)

    def write_chunk(folder: Path, steps: Steps) -> None:
        cases = (add_example(case) for step in steps for case in cases_at(step))
        with job.computing():
            rows_by_file = judged_rows(family, name, settings.options, settings.alternatives, cases, context, labels)
        for file, rows in zip(files, rows_by_file, strict=True):
            result_files.write_values(folder, rows, file)

    # A metric family that must see all the examples at once takes them in one step.
    result_files.join_chunks(in_chunks(job, total, 1 if family.sharded else total, write_chunk), job.out)
    failures = [row for file in files for row in take_failures(job.out / file, as_undefined=True)]
    fault = f"The metric '{family.name}' is not finite"
    report_failures(job, settings, failures, total, inputs.test.read("split.json")["examples"], fault)
    yielded = sorted({metric for file in files for metric in result_files.metric_names(job.out / file)})
    described = [metric.model_dump() for metric in described_by_family(family, name, yielded)]
    write_json(job.out / "notes.json", {"metrics": yielded, "described": described, **context.notes})
