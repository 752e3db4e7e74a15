"""The config of a data set: its keys, their defaults, and the checks of how they go together."""

import re
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from attriflow.data.cells import name_key
from attriflow.data.classes import match_classes
from attriflow.data.names import IdOrFolder, LocalPath, Name, Word
from attriflow.data.reference_config import Reference as Reference
from attriflow.data.registry import SOURCES, Source
from attriflow.data.text.inputs import placeholders
from attriflow.data.text.parts import TEXT
from attriflow.data.text.units import Unit
from attriflow.declarations.task import CLASSIFY_IMAGE, OUTCOMES, TASKS, TEXT_TASKS, TaskKind
from attriflow.errors import suggest
from attriflow.settings import Settings

SPLITS = ("train", "validation", "test")
_DEFAULT_PROMPT = "Text: {text}\nLabel:"
_FORMERLY_IGNORED = {"hatexplain": ("id", "revision"), "yelp_hat": ("id", "subset", "revision")}
"""By source, the keys that earlier releases accepted and ignored, and that a stored config may still have."""


class Columns(Settings):
    text: str = "text"
    """The column that holds the text."""
    image: str = "image"
    """The column that holds the picture, in a Hub data set."""
    label: str = "label"
    """The column that holds the label: one of `labels`, one of `label_values`, or an index into `labels`, from 0."""
    id: str | None = None
    """The column that identifies each example. By default the column `id` if there is one, else the row's number."""
    split: str | None = None
    """The column that says `train`, `validation` or `test`. By default the column `split`, if there is one."""
    group: str | None = None
    """A column such as the author. Rows with the same value stay in one split, and form a
    [cluster](../docs/data.md#copies-and-clusters)."""
    rationale: str | None = None
    """The column that lists the text's important words, best first, or has a score for each word. Explanations are
    compared with them, as the reference called `rationale`."""
    messages: str | None = None
    """The column that holds a list of chat messages. It takes the place of `text`."""
    response: str | None = None
    """For the tasks `generate` and `answer`, the column that holds the right response."""
    foil: str | None = None
    """For the task `generate`, the column that holds a response to contrast with the right one. The first token in
    which the two differ is explained."""
    evidence: str | None = None
    """The column that says which [passages](../docs/data.md#passages) or sentences support the answer. Explanations are
    compared with them, as the reference called `evidence`."""


class LengthBuckets(Settings):
    edges: list[PositiveInt] = Field(min_length=2)
    """The bounds of the ranges of length. `[15, 40, 70]` makes two ranges: from 15 to 39, and from 40 to 69."""
    tokenizer: IdOrFolder | None = None
    """The Hub id or folder of a tokenizer, in whose tokens the lengths are counted for all of the study's models. By
    default words are counted."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("'edges' must rise, as in [15, 40, 70].")
        return self


class Dataset(Settings):
    source: Literal[tuple(SOURCES)] = "table"  # type: ignore[valid-type]
    """Where the data comes from: your own `table`, a data set on the `hub`, pictures, or one of the [named
    sources](../docs/data.md#named-sources)."""
    path: LocalPath | None = None
    """The local file or folder that holds the data. For a built-in data set such as `imdb`, it replaces the
    download."""
    id: str | None = None
    """For the sources `hub` and `image_hub`, the data set's id on the Hugging Face Hub."""
    subset: str | None = None
    """The configuration of a Hub data set. For the source `hatexplain`, `small` trains and validates on its validation
    posts alone."""
    revision: str | None = None
    """The commit or tag of a Hub data set."""
    columns: Columns = Columns()
    """Which column of the data holds what."""
    task: Literal[TEXT_TASKS] = "classify"  # type: ignore[valid-type]
    """What is explained: a predicted class, a generated response, an extracted answer, or the similarity of two texts.
    See [generated text and retrieval](../docs/generation.md)."""
    fields: list[str] | None = Field(default=None, min_length=1)
    """The columns that make up an input of several texts. By default those that the prompt names, if it has no
    `{text}`. A model with a classification head reads two fields as a text pair. For the task `answer`, name the
    question's column and then the context's."""
    explained_fields: list[str] | None = Field(default=None, min_length=1)
    """Which of the input's `fields` get attribution scores; all by default. The other fields stay fixed, as the prompt
    does."""
    unit: Unit = "word"
    """The piece of text that gets one score."""
    response: Literal["given", "generated"] = "given"
    """For the tasks `generate` and `answer`, which response is explained. `given` takes the data's response if there is
    one. `generated` always takes the model's own."""
    max_new_tokens: PositiveInt = 64
    """For the task `generate`, the most tokens that the model may generate for a response."""
    labels: list[Word] | None = None
    """The names of the classes, in order. A decoder answers with these words. Built-in data sets such as `imdb` have
    their own. Where the data names its classes too, they are [matched by name](../docs/data.md#classes)."""
    label_values: list[Word] | None = None
    """What the label column holds for each of `labels`, if that is neither the class's name nor its index."""
    prompt: str = _DEFAULT_PROMPT
    """The prompt that a decoder reads. `{text}` stands for the text, or each `{field}` for the column of that name."""
    system: str | None = None
    """The system message for decoders. Without a chat template, it is a paragraph before the prompt."""
    plain_text: bool = False
    """Put every text in lower case and remove its punctuation, before any model reads it."""
    train: PositiveInt | None = None
    """The most training examples to use; all by default."""
    epochs: PositiveInt | None = None
    """The number of training epochs on this data set. It replaces each model's `finetune.epochs`."""
    validation: PositiveInt | None = 200
    """The most validation examples to use. `null` takes all."""
    test: PositiveInt | None = 100
    """The most test examples to explain. `null` takes all."""
    balanced: bool | None = None
    """Take equally many examples of each class. By default true for the built-in data sets that classify a single text,
    such as `imdb`."""
    scored_classes: list[Word] | None = Field(default=None, min_length=1)
    """Explain only the test texts of these classes, which are among `labels`. The DMDIntel paper's claims are then
    judged for each class by itself. Training still uses all classes."""
    length_buckets: LengthBuckets | None = None
    """Explain equally many texts from each range of lengths."""
    min_words: PositiveInt = 1
    """Texts with fewer words than this are left out, and the report counts them."""
    max_words: PositiveInt | None = None
    """Texts with more words than this are left out, and the report counts them."""
    split_seed: int = 0
    """The random seed that fixes the splits, and so the examples that every model, seed and method sees."""
    offensive: Literal["drop", "hate", "normal"] = "drop"
    """For the source `hatexplain`, what becomes of posts that most annotators call offensive: they are dropped, or join
    the class `hate` or `normal`."""
    k: list[PositiveInt] | None = Field(default=None, min_length=1)
    """How many top words the `_at_k` metrics take on this data set. It replaces `evaluation.k`."""
    references: dict[Name, Reference] = {}
    """The [references](../docs/references.md) to compare explanations with, such as human rationales, each under a name
    that you choose. By default the marked words that come with a built-in data set. Without any, the study measures no
    agreement."""
    illustration: bool = False
    """Report this data set's results only as an illustration: they do not count when the study judges claims."""

    @property
    def origin(self) -> Source:
        """The `Source` that the config key `source` names, which says how the data is downloaded and read."""
        return SOURCES[self.source]

    @property
    def inputs(self) -> str:
        """What the examples are: `text` or `image`."""
        return self.origin.inputs

    @property
    def kind(self) -> TaskKind:
        """The declaration of this data set's task, which says whether it has classes, a prompt or a response."""
        return TASKS[self.task] if self.inputs == "text" else CLASSIFY_IMAGE

    @property
    def is_judged(self) -> bool:
        """Whether the model's prediction can be called right or wrong, since the data has labels or right answers.

        A response that is taken from the data is no prediction, and so is not judged.
        """
        return self.kind.has_classes or (self.has_answers and not self.gives_responses)

    @property
    def response_limit(self) -> int | None:
        """The most tokens that the model may generate, or None if the model gives no response of its own."""
        return self.max_new_tokens if self.kind.has_response and not self.gives_responses else None

    @property
    def has_answers(self) -> bool:
        """Whether the data holds the right response to each input."""
        return self.kind.has_response and (self.origin.has_answers or bool(self.columns.response))

    @property
    def gives_responses(self) -> bool:
        """Whether the response that is explained comes from the data, and not from the model."""
        return self.has_answers and self.response == "given"

    @property
    def has_structure(self) -> bool:
        """Whether an example is anything but one text or picture to classify.

        That is so for a chat, for an input of several texts, and for every task other than `classify`.
        """
        return self.task != "classify" or bool(self.columns.messages) or len(self.field_columns) > 1

    @property
    def is_one_text(self) -> bool:
        """Whether each example is a single text with a label."""
        return self.inputs == "text" and not self.has_structure

    @property
    def class_names(self) -> list[str]:
        """The `labels`, or `right` and `wrong` for a task without classes."""
        if not self.kind.has_classes:
            return list(OUTCOMES)
        return self.labels or []

    @property
    def source_classes(self) -> list[int]:
        """For each class of a built-in data set such as `imdb`, in that data set's own order, its index in `labels`."""
        return [index for index in match_classes(self.origin.labels, self.class_names) if index is not None]

    @property
    def field_columns(self) -> dict[str, str]:
        """For each field of the input, by its name, the column of the data that holds its text."""
        configured = self.fields or [TEXT]
        if self.kind.fields and set(configured) != set(self.kind.fields):
            names = list(self.kind.fields)  # The task names its fields, and the config lists their columns in order.
        else:
            names = [_field_name(column) for column in configured]
        columns = [self.columns.text if column == TEXT else column for column in configured]
        return dict(zip(names, columns, strict=False))

    def _field_for_column(self, name: str) -> str:
        """The name of the input field that the config calls `name`, which may be the name of the field's column.

        An unknown name is returned unchanged.
        """
        by_column = dict(zip(self.fields or (), self.field_columns, strict=False))
        return name if name in self.field_columns else by_column.get(name, name)

    @property
    def literal_braces(self) -> list[str]:
        """The names that the prompt has in braces but that are not input fields, so that nothing is filled in for
        them."""
        names = placeholders(self.prompt) if self.kind.takes_prompt else []
        return [name for name in names if name not in self.field_columns]

    def marked_columns(self, reference: Reference) -> dict[str, str]:
        """For each input field that `reference` annotates, the table column with the annotations.

        An example is `{"premise": "Sentence1_Highlighted"}`.
        """
        if not isinstance(reference.columns, str):
            return {self._field_for_column(name): column for name, column in (reference.columns or {}).items()}
        fields = self.explained_fields or list(self.field_columns)
        if len(fields) > 1 or (self.columns.messages and not self.explained_fields):
            raise ValueError(
                f"a reference's 'columns' must say which field it marks, as in {{FIELD: {reference.columns}}}."
            )
        return {fields[0]: reference.columns}

    @model_validator(mode="before")
    @classmethod
    def _add_source_defaults(cls, values: Any) -> Any:
        """Fill in the keys that the config leaves out from the source's defaults, also within `columns`."""
        source = SOURCES.get(str(values.get("source"))) if isinstance(values, dict) else None
        if not source:
            return values
        merged = {**source.defaults, **values}
        default_columns = source.defaults.get("columns")
        if isinstance(default_columns, dict) and isinstance(values.get("columns"), dict):
            merged["columns"] = default_columns | values["columns"]
        return merged

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Check that the keys go together, and fill in the defaults that depend on other keys."""
        if self.origin.needs == "path" and not self.path:
            raise ValueError(f"the source '{self.source}' needs a 'path'.")
        if self.origin.needs == "id" and not (self.id or self.path):
            raise ValueError(f"the source '{self.source}' needs an 'id', as in stanfordnlp/imdb.")
        if self.max_words and self.max_words < self.min_words:
            raise ValueError("'max_words' is below 'min_words', so no text would be left.")
        if self.source == "hatexplain" and self.subset not in (None, "small"):
            raise ValueError(f"HateXplain has no subset '{self.subset}'. Write 'small', or remove the key.")
        if self.source == "hatexplain":
            if self.id or self.revision:
                raise ValueError("the source 'hatexplain' has fixed files. Remove 'id' and 'revision'.")
        elif self.origin.download == "pinned" and (self.id or self.subset or self.revision):
            raise ValueError(f"the source '{self.source}' has fixed files. Remove 'id', 'subset' and 'revision'.")
        if self.origin.tokenizer and self.length_buckets and self.length_buckets.tokenizer:
            raise ValueError(f"the source '{self.source}' counts in its own tokens. Remove 'length_buckets.tokenizer'.")
        if self.balanced is None:
            self.balanced = bool(self.origin.labels)
        if self.inputs == "text":
            self._complete_text()
        elif self.references:
            raise ValueError("image data takes no 'references'. Remove them.")
        elif any((self.system, self.plain_text, self.scored_classes, self.length_buckets)):
            raise ValueError("'system', 'plain_text', 'scored_classes' and 'length_buckets' are for texts.")
        elif self.has_structure or self.explained_fields or self.unit != "word":
            raise ValueError("'task', 'fields', 'explained_fields' and 'unit' are for texts.")
        return self

    def _complete_text(self) -> None:
        if self.kind.takes_prompt:
            self._complete_prompt()
        else:
            self._complete_pair()
        self._complete_fields()
        if self.kind.has_classes:
            self._complete_classes()
        else:
            self._check_without_classes()
        self._complete_references()

    def _complete_pair(self) -> None:
        """Settle the two `fields` of a task that reads a pair of texts and no prompt."""
        if self.prompt != _DEFAULT_PROMPT or self.system or self.columns.messages:
            raise ValueError(f"'task: {self.task}' takes no 'prompt', 'system' or 'columns.messages'. Remove them.")
        self.fields = self.fields or list(self.kind.fields) or None
        if len(set(self.fields or ())) != 2 or len(self.fields or ()) != 2:
            raise ValueError(f"'task: {self.task}' reads two columns. Name them, as in 'fields: [question, context]'.")

    def _complete_prompt(self) -> None:
        """Take the default `fields` from the prompt, or the default prompt from the fields, and check that they
        agree."""
        in_braces = placeholders(self.prompt)
        if not self.fields and in_braces and TEXT not in in_braces:
            self.fields = in_braces
        if len(self.field_columns) < len(set(self.fields or ())):
            raise ValueError("two of the 'fields' differ only in their punctuation. Rename one of the columns.")
        for name in self.fields or ():
            self.prompt = self.prompt.replace(f"{{{name}}}", f"{{{_field_name(name)}}}")
        if self.prompt == _DEFAULT_PROMPT and (self.columns.messages or not (self.kind.has_classes or self.fields)):
            self.prompt = "{text}"
        elif self.prompt == _DEFAULT_PROMPT and self.fields:
            lines = [f"{name.replace('_', ' ').capitalize()}: {{{_field_name(name)}}}" for name in self.fields]
            self.prompt = "\n".join([*lines, "Label:" if self.kind.has_classes else "Answer:"])
        for field in self.field_columns:
            if placeholders(self.prompt).count(field) != 1:
                raise ValueError(f"'prompt' must hold {{{field}}} exactly once.")
        if self.fields and self.literal_braces:
            raise ValueError(
                f"'prompt' names {{{self.literal_braces[0]}}}, which is not among the 'fields'. Add it there."
            )

    def _complete_fields(self) -> None:
        if self.explained_fields:
            self.explained_fields = [self._field_for_column(name) for name in self.explained_fields]
        if self.columns.messages and (self.fields or self.prompt != "{text}"):
            raise ValueError("'columns.messages' takes the place of 'fields' and 'prompt'. Remove those.")
        if (self.fields or self.has_structure) and self.origin.is_one_text:
            raise ValueError(
                f"the source '{self.source}' has one text with a label. Its prompt must hold {{text}} exactly once."
            )
        if (field := self._unknown_field(self.explained_fields or ())) is not None:
            raise ValueError(
                f"'explained_fields' names '{field}', which is no field. {suggest(field, self.field_columns)}"
            )
        if self.plain_text and (self.fields or self.has_structure or self.unit != "word"):
            raise ValueError("'plain_text' is for the words of one text with a label. Remove it.")

    def _unknown_field(self, names: Iterable[str]) -> str | None:
        """The first of `names` that is not a field of the input, or None if all are.

        Chat data always gives None, since a chat's fields depend on its messages.
        """
        if self.columns.messages:
            return None
        return next((name for name in names if name not in self.field_columns), None)

    def _check_without_classes(self) -> None:
        if self.labels or self.label_values or self.scored_classes:
            raise ValueError(f"'task: {self.task}' has no classes. Remove 'labels', 'label_values', 'scored_classes'.")
        if self.columns.response and not self.kind.has_response:
            raise ValueError(f"'task: {self.task}' has no response. Remove 'columns.response'.")
        if self.columns.foil and not self.kind.takes_prompt:
            raise ValueError("'columns.foil' needs 'task: generate'.")
        if self.columns.foil and not self.gives_responses:
            raise ValueError("'columns.foil' needs 'columns.response', and cannot go with 'response: generated'.")
        for reference in self.references.values():
            if reference.kind in ("lexicon", "naive_bayes", "gpt", "open_model"):
                raise ValueError(
                    f"a '{reference.kind}' reference is evidence for a class, and 'task: {self.task}' has none."
                )

    def _complete_classes(self) -> None:
        if self.columns.response or self.columns.foil:
            raise ValueError("'columns.response' and 'columns.foil' need 'task: generate'.")
        self.labels = self.labels or list(self.origin.labels)
        if not self.labels or len(self.labels) < 2 or len(set(map(name_key, self.labels))) < len(self.labels):
            raise ValueError("'labels' must list two or more different class names, as in [negative, positive].")
        if self.origin.labels and len(self.labels) != len(self.origin.labels):
            raise ValueError(f"the source '{self.source}' has the classes {', '.join(self.origin.labels)}.")
        if self.origin.labels:
            match_classes(self.origin.labels, self.labels)
        if self.label_values and len(set(map(name_key, self.label_values))) != len(self.labels):
            raise ValueError("'label_values' needs one different value for each of 'labels'.")
        for name in self.scored_classes or ():
            if name not in self.labels:
                raise ValueError(f"'scored_classes' names '{name}', which is no label. {suggest(name, self.labels)}")

    def _complete_references(self) -> None:
        """Check that the data has what each of `references` needs, such as a column or two classes.

        Also add the references that `columns.rationale` and `columns.evidence` imply.
        """
        for reference in self.references.values():
            if not reference.reads_columns:
                continue
            if (field := self._unknown_field(self.marked_columns(reference))) is not None:
                raise ValueError(
                    f"a reference marks '{field}', which is no field. {suggest(field, self.field_columns)}"
                )
            if self.plain_text or not (reference.path or self.origin.reads_tables):
                raise ValueError(
                    f"a '{reference.kind}' reference needs a table as its 'path' or the data's, and no 'plain_text'."
                )
        kinds = {reference.kind for reference in self.references.values()}
        if self.columns.evidence and (self.plain_text or not (self.origin.needs or self.origin.reads_tables)):
            raise ValueError("'columns.evidence' is for a table or a Hub data set, without 'plain_text'.")
        if "marked" in kinds and not (self.origin.has_marks or self.columns.evidence):
            sources_with_marks = [name for name, source in SOURCES.items() if source.has_marks]
            raise ValueError(f"only these sources have a 'marked' reference: {', '.join(sources_with_marks)}.")
        is_positive_first = name_key("".join(self.class_names[:1])) in ("pos", "positive")
        if "lexicon" in kinds and (len(self.class_names) != 2 or is_positive_first):
            raise ValueError("a 'lexicon' reference needs two labels, the negative one first.")
        if "column" in kinds and not self.columns.rationale:
            raise ValueError("a 'column' reference needs 'columns.rationale'.")
        if self.columns.rationale and "column" not in kinds:
            self.references = {**self.references, "rationale": Reference(kind="column")}
        if self.columns.evidence and "marked" not in kinds:
            self.references = {**self.references, "evidence": Reference(kind="marked")}


def without_ignored_keys(study: dict[str, Any]) -> dict[str, Any]:
    """A stored study's config without the data set keys that earlier releases ignored and that are now refused."""
    datasets = {}
    for name, dataset in study.get("datasets", {}).items():
        ignored = _FORMERLY_IGNORED.get(dataset.get("source"), ())
        datasets[name] = {key: value for key, value in dataset.items() if key not in ignored}
    return study | {"datasets": datasets}


def _field_name(column: str) -> str:
    """A column's name in a form that a prompt's braces can hold: `#1 String` becomes `_1_String`."""
    return re.sub(r"\W+|^(?=\d)", "_", column)
