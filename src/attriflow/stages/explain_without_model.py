"""Fill in the outlines of one shard, with a method that needs no model."""

import time
from dataclasses import dataclass, replace
from itertools import islice

from attriflow.files import write_json
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS, Method
from attriflow.metric import SECONDS
from attriflow.registry import Options
from attriflow.seeding import derive_rng
from attriflow.stages import results
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import ExplainSettings


@dataclass
class OutlineInputs:
    predictions: Result


@dataclass
class _Outline:
    """All that such a method sees of an example."""

    words: list[str] | None
    shape: tuple[int, ...]


def run(settings: ExplainSettings, inputs: OutlineInputs, job: Run) -> None:
    method = METHODS.get(settings.method)
    variants = {"main": settings.options} | {name: settings.options | own for name, own in settings.variants.items()}
    outlines = islice(results.read_attributions(inputs.predictions.folder, results.OUTLINES), *settings.rows)
    values = []
    with job.computing(), results.AttributionWriter(job.out / results.ATTRIBUTIONS) as writer:
        for example_id, rows in outlines:
            (_, predicted, first), started = rows[0], time.perf_counter()
            explained = [
                (variant, _filled(blank, method, options, settings.seed))
                for variant, options in variants.items()
                for _, _, blank in rows
            ]
            timing = {SECONDS.name: (time.perf_counter() - started) / len(explained)}
            key, label = (settings.at.method, "main"), first.details["true_label"]
            values += results.value_rows(key, example_id, label, first._label, timing)
            writer.add(example_id, predicted, explained)
    results.write_values(job.out, values)
    write_json(job.out / "notes.json", {"skipped": None, "method": method.name, "variants": variants})


def _filled(blank: Explanation, method: Method, options: Options, seed: int) -> Explanation:
    rng = derive_rng(seed, method.name, blank.details["sampling_key"])
    scores = method.load().explain(None, _Outline(blank.words, blank.scores.shape), rng=rng, **options)
    details = {name: value for name, value in blank.details.items() if name not in ("sampling_key", "true_label")}
    return replace(blank, method=method.name, signed=method.signed, scores=scores, details=details)
