"""A job's portion: the part of its inputs that it really uses. A change to the other parts does not make it run again.

A job that explains rows 0 to 249 of the test split, for example, uses no other row. No job that runs a model uses the
human highlights (rationales) that are stored with a split: metrics get them from a separate job.

Stored models are recognised by these hashes, so a change to how they are computed would train those models again.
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
"""Matches the names of the tables of metrics' values. An explain job's table also holds timings, which differ each
time."""
_TAKEN_IN_PART = (*SPLITS, "predictions", "references", "explanations")
_RATIONALE_KEYS = {"marked", "marked_spans", "ranked", "scores", "facts_not_found"}
_COUNT_KEYS = {"examples", "available", "available_by_length", "by_label", "left_out", "also_in_train"}


def portion_of(settings: StageSettings, inputs: JobInputs) -> Portion | None:
    """Hash the examples and other data that a job really uses of its inputs.

    None for a job that reads no split, or that depends on all the files of its inputs.
    """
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
            files = ("predictions.json", "responses.json")
            taken[name] = [_entries(jobs[0].entries(file, test_ids), test_ids) for file in files]
        elif name == "references":
            taken[name] = {job.provenance.reference: _rationales(job, test_ids) for job in jobs}
        else:
            taken[name] = [job.digest for job in jobs]
    return Portion(shared=sha256_json(taken)[:16], explanations=explanation_hashes(inputs))


def taken_whole(inputs: JobInputs) -> set[str]:
    """The hashes of the input jobs whose files all count, such as the trained weights.

    Splits, predictions, references and explanations are left out, since a job uses only a part of those.
    """
    return {job.digest for name, jobs in inputs.items() if name not in _TAKEN_IN_PART for job in jobs}


def explanation_hashes(inputs: JobInputs) -> dict[str, str]:
    """For an evaluate job, a hash of each method's explanations, by the method's name. Empty for other jobs."""
    file_hashes: dict[str, list[str]] = defaultdict(list)
    for job in inputs.get("explanations", ()):
        outputs = sorted(job.provenance.outputs.items())
        file_hashes[job.provenance.method] += [sha256 for file, sha256 in outputs if not VALUES_PATTERN.fullmatch(file)]
    return {method: sha256_json(hashes)[:16] for method, hashes in file_hashes.items()}


def content_of(record: Record) -> list[object]:
    """A list to be hashed: an example's text or its picture's hash, and its `extra` fields except the rationales."""
    content = hashlib.sha256(record.image).hexdigest() if record.text is None else record.text
    return [content, {key: value for key, value in record.extra.items() if key not in _RATIONALE_KEYS}]


def _rationales(reference: FinishedJob, example_ids: list[str]) -> list[object]:
    """The rationales, such as people's highlights, that the job `reference` stored for these examples.

    The first stored rationale is put in front, since its kind decides which agreement metrics are computed.
    """
    rationales = reference.rationales(example_ids)
    return _entries(rationales, [*list(rationales)[:1], *example_ids])


def _entries(by_example: dict[str, object], example_ids: list[str]) -> list[object]:
    return [by_example.get(example_id) for example_id in example_ids]
