"""The stage that settles each test example's predicted class, or its response, once for all methods and metrics.

The job also writes an "outline" of each example: an explanation with zero scores, for methods that need no model to
fill in.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.methods.examples import Example
from attriflow.methods.running import CHUNK_SIZE, blank_explanation, sampling_key
from attriflow.stages.common import result_files
from attriflow.stages.common.examples import RESPONSES, class_names, scored_units
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.explaining_settings import PredictSettings
from attriflow.tasks.predictions import Predictions
from attriflow.tasks.protocol import Request


@dataclass
class PredictInputs(ModelInputs):
    test: FinishedJob


def run(settings: PredictSettings, inputs: PredictInputs, job: RunningJob) -> None:
    # A fine-tuning job has said already what there is to say about the labels.
    with nullcontext() if inputs.trained else job.passing_on_warnings():
        model = load_model(settings, inputs, inputs.test, job)
    records = inputs.test.examples()
    predictions = Predictions(model, scored_units(settings.units))
    with job.passing_on_warnings(), model.ready(), job.computing():  # Getting ready is a fixed cost, and not timed.
        model.checked([record.content for record in records])  # Some faults show only in the inputs as a whole.
        examples = predict_examples(records, predictions, settings, job)
        _write_outlines(examples, predictions, class_names(model, inputs.test), job)
    reason = "empty" if model.kind.takes_prompt else "not in their context"
    if any("foil" in record.extra for record in records):
        reason += " or differ from their foil in no token"
    if not predictions.predicted:
        raise AttriflowError(f"All the responses are {reason}. Change the prompt or the data.")
    if n_left_out := len(records) - len(predictions.predicted):
        job.warn(f"{n_left_out} of the {len(records)} responses are {reason}, and are left out.")
    write_json(job.out / "predictions.json", predictions.predicted)
    write_json(job.out / "logits.json", predictions.logits)
    write_json(job.out / "responses.json", RESPONSES.dump_python(predictions.responses))


def predict_examples(
    records: list[Record], predictions: Predictions, settings: PredictSettings, job: RunningJob
) -> Iterator[tuple[int, Record, Example]]:
    """Run the model on each of the split's `records`, and note its predicted class and response in `predictions`.

    Yields (index in the split, record, example). A record with nothing to explain, as for an empty response, is
    skipped.
    """
    size = CHUNK_SIZE[predictions.model.inputs]
    shard_size = settings.shard_size or len(records) + 1
    starts = [row for row in range(len(records)) if row % shard_size % size == 0]
    for start, stop in pairwise([*starts, len(records)]):
        job.progress(start, len(records))
        requests = [(record, _request(record, settings)) for record in records[start:stop]]
        examples = predictions.settle(requests, "'max_words' leaves long inputs out.")
        if settings.shard_size:
            predictions.logits |= {name: example.values.tolist() for name, example in examples.items()}
        numbered = enumerate(records[start:stop], start)
        yield from ((row, record, examples[record.id]) for row, record in numbered if record.id in examples)


def _request(record: Record, settings: PredictSettings) -> Request:
    """Say which response is to be explained for a data set's row: one that the model generates, or the row's answer.

    The row's answer comes with its foil, a response to contrast it with, if the row has one.
    """
    if settings.max_new_tokens:
        return Request(max_new_tokens=settings.max_new_tokens, answers_anew=settings.answers_anew)
    answer = next(iter(record.extra.get("answers", ())), None)
    return Request(response=answer, foil=record.extra.get("foil"), from_table=True)


def _write_outlines(
    examples: Iterator[tuple[int, Record, Example]], predictions: Predictions, labels: list[str], job: RunningJob
) -> None:
    """Write an explanation with zero scores for each example, for methods that need no model to fill in.

    Also warn of inputs that are too long for the model.
    """
    n_cut = n_windowed = 0
    with result_files.AttributionWriter(job.out / result_files.OUTLINES, keeps_every_picture=True) as outlines:
        for row, record, example in examples:
            predicted = predictions.predicted[record.id]
            others = [predictions.example(record, target) for target in result_files.further_targets(record, predicted)]
            notes = {"row": row, "sampling_key": sampling_key(example)}
            notes |= {"label": labels[record.label], "predicted": labels[predicted]}
            blanks = []
            for targeted in (example, *others):
                targeted.logits = example.logits
                blank = blank_explanation(targeted)
                blank.details["outline"] = notes
                blanks.append(("main", blank))
            outlines.add(record.id, predicted, blanks)
            n_cut += example.words_unread > 0
            n_windowed += "window" in example.details
    if n_windowed:
        job.warn(
            f"{n_windowed} of the {len(predictions.predicted)} contexts do not fit the model. They are searched in "
            "overlapping windows, and only the window with the answer is explained."
        )
    if n_cut:
        job.warn(
            f"{n_cut} of the {len(predictions.predicted)} inputs do not fit the model, and lose words from their end."
        )
