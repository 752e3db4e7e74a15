"""A job's portion: the part of its inputs that it really works from. A change to the other parts repeats no work.

A shard takes only its own examples from a split. No job on a model takes the rationales that a split holds, since
metrics get those from a reference's job. Stored trainings are recognised by these hashes, so they must not change.
"""

import hashlib
import re
from collections import defaultdict

from attriflow.cache.finished import FinishedJob, JobInputs
from attriflow.cache.job import StageSettings
from attriflow.cache.provenance import Portion
from attriflow.data.config import SPLITS
from attriflow.data.records import Record
from attriflow.files import sha256_json

VALUES_PATTERN = re.compile(r"values(-\d+)?\.parquet")
"""The names of the files that hold metrics' values. An explain job's also hold its times, which differ at each run."""
_TAKEN_IN_PART = (*SPLITS, "predictions", "references", "explanations")
_RATIONALE_KEYS = {"marked", "marked_spans", "ranked", "scores", "facts_not_found"}
_COUNT_KEYS = {"examples", "available", "available_by_length", "by_label", "left_out", "also_in_train"}


def portion_of(settings: StageSettings, inputs: JobInputs) -> Portion | None:
    """Hash what a job takes from its inputs. None for a job that takes them whole."""
    rows = settings.example_rows()
    splits = {name: inputs[name][0] for name in SPLITS if inputs.get(name)}
    if rows is None or not splits:
        return None
    examples = {name: split.examples(*rows) for name, split in splits.items()}
    test_ids = [record.id for record in examples.get("test", ())]
    taken: dict[str, object] = {}
    for name, jobs in inputs.items():
        if not jobs or name == "explanations":
            continue
        if name in splits:
            description = {key: value for key, value in jobs[0].read("split.json").items() if key not in _COUNT_KEYS}
            taken[name] = [description, *([record.id, record.label, *content_of(record)] for record in examples[name])]
        elif name == "predictions":
            taken[name] = [_entries(jobs[0].read(file), test_ids) for file in ("predictions.json", "responses.json")]
        elif name == "references":
            taken[name] = {job.provenance.reference: _rationales(job, test_ids) for job in jobs}
        else:
            taken[name] = [job.digest for job in jobs]
    return Portion(shared=sha256_json(taken)[:16], explanations=explanation_hashes(inputs))


def taken_whole(inputs: JobInputs) -> set[str]:
    """The digests of the inputs of which every job takes all, such as the trained weights."""
    return {job.digest for name, jobs in inputs.items() if name not in _TAKEN_IN_PART for job in jobs}


def explanation_hashes(inputs: JobInputs) -> dict[str, str]:
    """For an evaluate job, a hash of each method's explanations, by the method's name. Other jobs have none."""
    file_hashes: dict[str, list[str]] = defaultdict(list)
    for job in inputs.get("explanations", ()):
        outputs = sorted(job.provenance.outputs.items())
        file_hashes[job.provenance.method] += [sha256 for file, sha256 in outputs if not VALUES_PATTERN.fullmatch(file)]
    return {method: sha256_json(hashes)[:16] for method, hashes in file_hashes.items()}


def content_of(record: Record) -> list[object]:
    """All that a model is given of an example, or is asked about it, in a form that can be hashed."""
    content = hashlib.sha256(record.image).hexdigest() if record.text is None else record.text
    return [content, {key: value for key, value in record.extra.items() if key not in _RATIONALE_KEYS}]


def _rationales(reference: FinishedJob, example_ids: list[str]) -> list[object]:
    """A reference's rationales for these examples, and its first rationale, which decides the metrics that it has."""
    rationales = reference.read("reference.json")["rationales"]
    return _entries(rationales, [*list(rationales)[:1], *example_ids])


def _entries(by_example: dict[str, object], example_ids: list[str]) -> list[object]:
    return [by_example.get(example_id) for example_id in example_ids]
