"""The stage that explains one shard of the test examples with a method that needs no model, such as random scores.

The method fills in "outlines": explanations with each example's words but zero scores, which the predict job wrote.
"""

import json
import time
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.declarations.metric import SECONDS
from attriflow.files import write_json
from attriflow.methods.explanation import Explanation, Outline
from attriflow.methods.registry import METHODS, Method
from attriflow.metrics.values import value_rows
from attriflow.registry import Options
from attriflow.seeding import derive_rng, repeat_names, seed_of_draw
from attriflow.stages.common import result_files
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.explaining_settings import ExplainSettings


@dataclass
class OutlineInputs:
    predictions: FinishedJob


def run(settings: ExplainSettings, inputs: OutlineInputs, job: RunningJob) -> None:
    method = METHODS.get(settings.method)
    variants = {"main": settings.options} | {
        name: settings.options | changes for name, changes in settings.variants.items()
    }
    variants |= dict.fromkeys(repeat_names(settings.repeats), settings.options)
    shard_outlines = job.out / result_files.OUTLINES
    _copy_shard(inputs.predictions.folder / result_files.OUTLINES, shard_outlines, *settings.rows)
    outlines = result_files.read_attributions(job.out, result_files.OUTLINES)
    values = []
    with job.computing(), result_files.AttributionWriter(job.out / result_files.ATTRIBUTIONS) as writer:
        for example_id, rows in outlines:
            started = time.perf_counter()
            _, predicted, first_outline = rows[0]
            notes = first_outline.details["outline"]
            explained = [
                (variant, _with_scores(blank, method, options, seed_of_draw(settings.seed, variant, settings.repeats)))
                for variant, options in variants.items()
                for _, _, blank in rows
            ]
            timing = {SECONDS.name: (time.perf_counter() - started) / len(explained)}
            values += value_rows((settings.at.method, "main"), example_id, notes["label"], notes["predicted"], timing)
            writer.add(example_id, predicted, explained)
    shard_outlines.unlink()
    result_files.write_values(job.out, values)
    write_json(job.out / "notes.json", {"skipped": None, "method": method.name, "variants": variants})


def _copy_shard(source: Path, target: Path, start: int, stop: int) -> None:
    """Copy the outlines of the test split's rows `start:stop` into a file of their own, without building the others.

    The file's rows are not the split's: an example has an outline for each explained class, or none if it is left out.
    """
    outlines = pq.ParquetFile(source)
    details = outlines.read(["details"])["details"]
    first, end = (
        bisect_left(details, row, key=lambda cell: json.loads(cell.as_py())["outline"]["row"]) for row in (start, stop)
    )
    group_sizes = (outlines.metadata.row_group(number).num_rows for number in range(outlines.num_row_groups))
    group_starts = list(accumulate(group_sizes, initial=0))
    groups = range(bisect_right(group_starts, first) - 1, bisect_left(group_starts, end))
    pq.write_table(outlines.read_row_groups(groups).slice(first - group_starts[groups.start], end - first), target)


def _with_scores(blank: Explanation, method: Method, options: Options, seed: int) -> Explanation:
    """A copy of `blank`, an explanation whose scores are all zero, with the scores that `method` gives."""
    rng = derive_rng(seed, method.name, blank.details["outline"]["sampling_key"])
    example = Outline(
        blank.scores.shape, blank.words or [], blank.fields or [], blank.details.get("fixed", {}), blank.response
    )
    scores = method.load().explain(None, example, rng=rng, **options)
    details = {name: value for name, value in blank.details.items() if name != "outline"}
    return replace(blank, method=method.name, signed=method.signed, scores=scores, details=details)
