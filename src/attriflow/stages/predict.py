"""The stage that settles each test example's predicted class, or its response, once for all methods and metrics.

Near a tie, another batch or precision gives another class, and methods would then explain different things. The job
also writes an "outline" of each example, an explanation with zero scores, for methods that need no model to fill in.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.methods.examples import Example, ensure_logits
from attriflow.methods.running import CHUNK_SIZE, blank_explanation, sampling_key
from attriflow.models.inputs.response import EmptyResponseError
from attriflow.stages.common import result_files
from attriflow.stages.common.examples import RESPONSES, Examples, class_names
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import PredictSettings
from attriflow.tasks.protocol import Request, task_for


@dataclass
class PredictInputs(ModelInputs):
    test: FinishedJob


def run(settings: PredictSettings, inputs: PredictInputs, job: RunningJob) -> None:
    # A fine-tuning job has said already what there is to say about the labels.
    with nullcontext() if inputs.trained else job.passing_on_warnings():
        model = load_model(settings, inputs, inputs.test, job)
    records = inputs.test.examples()
    examples = Examples(model, settings.units)
    with job.passing_on_warnings(), model.ready(), job.computing():  # Getting ready is a fixed cost, and not timed.
        model.checked([record.content for record in records])  # Some faults show only in the inputs as a whole.
        predictions = predict_examples(records, examples, settings, job)
        _write_outlines(predictions, examples, class_names(model, inputs.test), job)
    reason = "empty" if model.kind.takes_prompt else "not in their context"
    if any("foil" in record.extra for record in records):
        reason += " or differ from their foil in no token"
    if not examples.predicted:
        raise AttriflowError(f"All the responses are {reason}. Change the prompt or the data.")
    if n_left_out := len(records) - len(examples.predicted):
        job.warn(f"{n_left_out} of the {len(records)} responses are {reason}, and are left out.")
    write_json(job.out / "predictions.json", examples.predicted)
    write_json(job.out / "logits.json", examples.logits)
    write_json(job.out / "responses.json", RESPONSES.dump_python(examples.responses))


def predict_examples(
    records: list[Record], examples: Examples, settings: PredictSettings, job: RunningJob
) -> Iterator[tuple[int, Record, Example]]:
    """Run the model on each of the split's `records`, and note its predicted class and response in `examples`.

    Yields (index in the split, record, example). A record with nothing to explain, as for an empty response, is
    skipped.
    """
    task = task_for(examples.model.kind)
    size = CHUNK_SIZE[examples.model.inputs]
    shard_size = settings.shard_size or len(records) + 1
    starts = [row for row in range(len(records)) if row % shard_size % size == 0]
    for start, stop in pairwise([*starts, len(records)]):
        chunk = []
        for row, record in enumerate(records[start:stop], start):
            job.progress(row, len(records))
            source = examples.source(record)
            try:
                prediction = task.predict(examples.model, source, _request(record, settings))
            except EmptyResponseError:
                continue
            except AttriflowError as error:
                raise AttriflowError(f"Example {record.id}: {error} 'max_words' leaves long inputs out.") from None
            if prediction.response:
                examples.responses[record.id] = prediction.response
            chunk.append((row, record, examples.of(record)))
        ensure_logits([example for _, _, example in chunk])
        examples.predicted |= {record.id: task.judge(example, record) for _, record, example in chunk}
        if settings.shard_size:
            examples.logits |= {record.id: example.values.tolist() for _, record, example in chunk}
        yield from chunk


def _request(record: Record, settings: PredictSettings) -> Request:
    """Say which response is to be explained for a data set's row: one that the model generates, or the row's answer.

    The row's answer comes with its foil, a response to contrast it with, if the row has one.
    """
    if settings.max_new_tokens:
        return Request(max_new_tokens=settings.max_new_tokens, answers_anew=settings.answers_anew)
    answer = next(iter(record.extra.get("answers", ())), None)
    return Request(response=answer, foil=record.extra.get("foil"), from_table=True)


def _write_outlines(
    predictions: Iterator[tuple[int, Record, Example]], examples: Examples, labels: list[str], job: RunningJob
) -> None:
    """Write an explanation with zero scores for each example, for methods that need no model to fill in.

    Also warn of inputs that are too long for the model.
    """
    n_cut = n_windowed = 0
    with result_files.AttributionWriter(job.out / result_files.OUTLINES) as outlines:
        for row, record, example in predictions:
            predicted = examples.predicted[record.id]
            others = [examples.of(record, target) for target in result_files.further_targets(record, predicted)]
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
            f"{n_windowed} of the {len(examples.predicted)} contexts do not fit the model. They are searched in "
            "overlapping windows, and only the window with the answer is explained."
        )
    if n_cut:
        job.warn(
            f"{n_cut} of the {len(examples.predicted)} inputs do not fit the model, and lose words from their end."
        )
