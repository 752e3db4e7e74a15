"""The portion of its inputs that a job on a model works from. A change to the rest of them repeats no work.

A shard takes only its own examples. No such job takes the rationales in a split: metrics get those from a reference.
"""

import hashlib
from collections import defaultdict

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import Portion
from attriflow.data.config import SPLITS
from attriflow.data.records import Record
from attriflow.files import sha256_json
from attriflow.stages.result_files import ATTRIBUTIONS
from attriflow.study.plan.stage_settings import EvaluateSettings, ExplainSettings, ModelJobSettings, StageSettings

_RATIONALES = {"marked", "marked_spans", "ranked", "scores", "facts_not_found"}
_COUNTS = {"examples", "available", "available_by_length", "by_label", "left_out", "also_in_train"}


def portion_of(settings: StageSettings, given: dict[str, list[FinishedJob]]) -> Portion | None:
    """None for a job that takes its inputs whole."""
    splits = {name: split for name in SPLITS for split in given.get(name, ())}
    if not isinstance(settings, ModelJobSettings) or not splits:
        return None
    rows = settings.rows if isinstance(settings, ExplainSettings | EvaluateSettings) else (0, None)
    examples = {name: split.examples(*rows) for name, split in splits.items()}
    ids = [record.id for record in examples.get("test", ())]
    shared: dict[str, object] = {}
    by_method: dict[str, list[str]] = defaultdict(list)
    for name, found in given.items():
        if name in splits:
            facts = {key: value for key, value in splits[name].read("split.json").items() if key not in _COUNTS}
            shared[name] = [facts, *map(_example, examples[name])]
        elif name == "predictions":
            files = [one.read(file) for one in found for file in ("predictions.json", "responses.json")]
            shared[name] = [_entries(file, ids) for file in files]
        elif name == "references":
            shared[name] = {one.provenance.reference: _rationales(one, ids) for one in found}
        elif name == "explanations":
            for one in found:  # Their third file holds times, which differ at each run.
                by_method[one.provenance.method] += [
                    one.provenance.outputs[file] for file in (ATTRIBUTIONS, "notes.json")
                ]
        else:
            shared[name] = [one.provenance.digest for one in found]
    return Portion(shared=_short(shared), explanations={method: _short(own) for method, own in by_method.items()})


def _example(record: Record) -> list[object]:
    return [record.id, record.label, *content_of(record)]


def content_of(record: Record) -> list[object]:
    """All that a model is given, or asked about."""
    content = hashlib.sha256(record.image).hexdigest() if record.text is None else record.text
    return [content, {key: one for key, one in record.extra.items() if key not in _RATIONALES}]


def _rationales(reference: FinishedJob, ids: list[str]) -> list[object]:
    """The first one counts for every shard, since it shows which metrics the reference has."""
    rationales = reference.read("reference.json")["rationales"]
    return _entries(rationales, [*list(rationales)[:1], *ids])


def _entries(by_example: dict[str, object], ids: list[str]) -> list[object]:
    return [by_example.get(name) for name in ids]


def _short(value: object) -> str:
    return sha256_json(value)[:16]
