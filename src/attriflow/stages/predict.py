"""Fix each test example's predicted class, or its response, once for all methods and metrics.

Near a tie, another batch or precision gives another class, and methods would then explain different things.
The job also outlines each example, as an explanation whose scores are blank, for the methods that need no model.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from attriflow.data.plain import plain_words
from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.methods.examples import ensure_logits
from attriflow.methods.running import blank_explanation, sampling_key
from attriflow.models.language import EmptyResponseError, LanguageModel
from attriflow.models.objectives import Response
from attriflow.stages import results
from attriflow.stages.classifier import ModelInputs, load_classifier
from attriflow.stages.examples import RESPONSES, Examples, class_names
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import PredictSettings

_ARTICLES = ("a", "an", "the")


@dataclass
class PredictInputs(ModelInputs):
    test: Result


def run(settings: PredictSettings, inputs: PredictInputs, job: Run) -> None:
    # A fine-tuning job has said already what there is to say about the labels.
    with nullcontext() if inputs.trained else job.passing_on_warnings():
        classifier = load_classifier(settings, inputs, inputs.test, job)
    records, examples = inputs.test.examples(), Examples(classifier, settings.units)
    with job.computing(), job.passing_on_warnings():
        if isinstance(classifier, LanguageModel):
            logits = {}
            _respond(classifier, records, settings.max_new_tokens, examples, job)
        else:
            rows = classifier.logits([record.content for record in records])
            logits = {record.id: row for record, row in zip(records, rows, strict=True)}
            examples.predicted = {name: int(row.argmax()) for name, row in logits.items()}
        with classifier.ready():
            _write_outlines(records, examples, logits, class_names(classifier, inputs.test), job)
    write_json(job.out / "predictions.json", examples.predicted)
    write_json(job.out / "responses.json", RESPONSES.dump_python(examples.responses))


def _respond(
    model: LanguageModel, records: list[Record], max_new_tokens: int | None, examples: Examples, job: Run
) -> None:
    """A response counts as right, which is class 0, unless the data has answers and it holds none of them."""
    model.prompter.warn_of_special_tokens([record.content for record in records])
    with model.ready():
        for done, record in enumerate(records):
            job.progress(done, len(records))
            try:
                response = examples.responses[record.id] = _response(model, record, max_new_tokens)
            except EmptyResponseError:
                continue
            except AttriflowError as error:
                raise AttriflowError(f"Example {record.id}: {error} 'max_words' leaves long inputs out.") from None
            answers = record.extra.get("answers") or [response.text]
            examples.predicted[record.id] = int(not any(_words(answer) in _words(response.text) for answer in answers))
    if not examples.responses:
        raise AttriflowError("Every response of this model is empty. Change the prompt.")
    if empty := len(records) - len(examples.responses):
        job.warn(f"{empty} of the {len(records)} responses are empty, and are left out.")


def _response(model: LanguageModel, record: Record, max_new_tokens: int | None) -> Response:
    source = model.prompter.fit(record.content, "its input")
    if max_new_tokens:
        return model.respond(source, max_new_tokens=max_new_tokens)
    parts, foil = model.prompter.parts_of(source), record.extra.get("foil")
    answer = model.prompter.spaced(parts, record.extra["answers"][0])
    return model.respond(source, answer, foil=foil and model.prompter.spaced(parts, foil))


def _words(text: str) -> str:
    """Without case, punctuation and articles, and with a space at each end, so that only whole words match."""
    return " ".join(["", *(word for word in plain_words(text) if word not in _ARTICLES), ""])


def _write_outlines(
    records: list[Record], examples: Examples, logits: dict[str, np.ndarray], labels: list[str], job: Run
) -> None:
    cut = 0
    with results.AttributionWriter(job.out / results.OUTLINES) as outlines:
        for row, record in enumerate(records):
            if (predicted := examples.predicted.get(record.id)) is None:
                continue
            blanks = []
            for target in (predicted, *results.further_targets(record, predicted)):
                example = examples.of(record, target)
                example.logits = logits.get(record.id)
                ensure_logits([example])
                blank = blank_explanation(example)
                about = {"row": row, "sampling_key": sampling_key(example)}
                blank.details["outline"] = about | {"label": labels[record.label], "predicted": labels[predicted]}
                blanks.append(("main", blank))
            outlines.add(record.id, predicted, blanks)
            cut += "truncated" in blanks[0][1].details
    if cut:
        job.warn(f"{cut} of the {len(records)} inputs do not fit the model, and lose words from their end.")
