"""Questions on paragraphs: a file in SQuAD's JSON format, a folder of such files, or the Hub's copy."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from attriflow.data.config import Dataset
from attriflow.data.readers.textfile import read_json_file
from attriflow.data.records import Corpus, Record
from attriflow.data.sources import hub
from attriflow.data.sources.hub import download as download
from attriflow.data.text.inputs import read_fields
from attriflow.errors import AttriflowError
from attriflow.settings import validate


class _Answer(BaseModel):
    text: str
    answer_start: int


class _Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: str
    question: str
    answers: list[_Answer]


class _Paragraph(BaseModel):
    context: str
    qas: list[_Question]


class _Article(BaseModel):
    title: object = None
    paragraphs: list[_Paragraph]


class _File(BaseModel):
    data: list[_Article]


def read(path: Path, settings: Dataset) -> Corpus:
    corpus = Corpus([], settings.class_names)
    questions = _from_hub(path) if (path / "dataset_dict.json").exists() else _from_json(path)
    for place, article, context, question in questions:
        if question.answers:
            corpus.records.append(_record(article, context, question, f"{place}, question {question.id}"))
        else:
            corpus.left_out["without an answer"] += 1
    if not corpus.records:
        raise AttriflowError(f"{path} holds no answered questions. Name a file such as dev-v1.1.json or xquad.en.json.")
    return corpus


def _from_json(path: Path) -> Iterator[tuple[str, str, str, _Question]]:
    """Yield (file, article title, paragraph, question) for each question in a file of SQuAD's format."""
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("dev*.json")) or sorted(path.glob("*.json"))
    if len(files) > 1:
        raise AttriflowError(f"{path} holds {files[0].name} and {files[1].name}. Name one file.")
    for file in files:
        articles = validate(_File, read_json_file(file), f"{file} is not in SQuAD's format").data
        for article in articles:
            for paragraph in article.paragraphs:
                for question in paragraph.qas:
                    yield str(file), str(article.title or paragraph.context), paragraph.context, question


def _from_hub(path: Path) -> Iterator[tuple[str, str, str, _Question]]:
    """Yield (folder, article title, paragraph, question) for each question in the Hub's copy of SQuAD.

    The validation split is read if there is one. The test questions are withheld, so papers report on that split.
    """
    splits = hub.load(path, None)
    for row in next(splits[name] for name in ("validation", *splits) if name in splits):
        pairs = zip(row["answers"]["text"], row["answers"]["answer_start"], strict=True)
        answers = [_Answer(text=text, answer_start=start) for text, start in pairs]
        question = _Question(id=row["id"], question=row["question"], answers=answers)
        yield str(path), row.get("title") or row["context"], row["context"], question


def _record(article: str, context: str, question: _Question, place: str) -> Record:
    first = question.answers[0]
    span = (first.answer_start, first.answer_start + len(first.text))
    if context[slice(*span)] != first.text:
        raise AttriflowError(
            f"{place}: the answer is not at character {span[0]} of its context. Correct 'answer_start'."
        )
    parts = read_fields({"context": context, "question": question.question.strip()}, ["context", "question"], place)
    extra = {"answers": list(dict.fromkeys(answer.text for answer in question.answers)), "marked_spans": [span]}
    return Record.of(question.id, 0, parts, split="test", extra=extra, documents=(article,))
