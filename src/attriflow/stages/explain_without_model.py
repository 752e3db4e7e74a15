"""The stage that explains one shard of the test examples with a method that needs no model, such as random scores.

The method fills in "outlines": explanations with each example's words but zero scores, which the predict job wrote.
"""

import time
from dataclasses import dataclass, replace

from attriflow.cache.finished import FinishedJob
from attriflow.declarations.metric import SECONDS
from attriflow.files import write_json
from attriflow.methods.explanation import Explanation, Outline
from attriflow.methods.registry import METHODS, Method
from attriflow.registry import Options
from attriflow.seeding import derive_rng, repeat_names, seed_of_draw
from attriflow.stages.common import result_files
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import ExplainSettings


@dataclass
class OutlineInputs:
    predictions: FinishedJob


def run(settings: ExplainSettings, inputs: OutlineInputs, job: RunningJob) -> None:
    method = METHODS.get(settings.method)
    variants = {"main": settings.options} | {
        name: settings.options | changes for name, changes in settings.variants.items()
    }
    variants |= dict.fromkeys(repeat_names(settings.repeats), settings.options)
    outlines = result_files.read_attributions(inputs.predictions.folder, result_files.OUTLINES)
    values = []
    with job.computing(), result_files.AttributionWriter(job.out / result_files.ATTRIBUTIONS) as writer:
        for example_id, rows in outlines:
            started = time.perf_counter()
            _, predicted, first_outline = rows[0]
            notes = first_outline.details["outline"]
            if notes["row"] not in range(*settings.rows):
                continue
            explained = [
                (variant, _with_scores(blank, method, options, seed_of_draw(settings.seed, variant, settings.repeats)))
                for variant, options in variants.items()
                for _, _, blank in rows
            ]
            timing = {SECONDS.name: (time.perf_counter() - started) / len(explained)}
            values += result_files.value_rows(
                (settings.at.method, "main"), example_id, notes["label"], notes["predicted"], timing
            )
            writer.add(example_id, predicted, explained)
    result_files.write_values(job.out, values)
    write_json(job.out / "notes.json", {"skipped": None, "method": method.name, "variants": variants})


def _with_scores(blank: Explanation, method: Method, options: Options, seed: int) -> Explanation:
    """A copy of `blank`, an explanation whose scores are all zero, with the scores that `method` gives."""
    rng = derive_rng(seed, method.name, blank.details["outline"]["sampling_key"])
    example = Outline(
        blank.scores.shape, blank.words or [], blank.fields or [], blank.details.get("fixed", {}), blank.response
    )
    scores = method.load().explain(None, example, rng=rng, **options)
    details = {name: value for name, value in blank.details.items() if name != "outline"}
    return replace(blank, method=method.name, signed=method.signed, scores=scores, details=details)
