"""The settings of a data set and of its references."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveInt,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)

from attriflow.data.registry import SOURCES, Source
from attriflow.data.tables import name_key
from attriflow.errors import suggest
from attriflow.settings import Settings

SPLITS = ("train", "validation", "test")


def resolve_path(value: str, info: ValidationInfo) -> str:
    """A relative path starts at the config's folder, or failing that at the working directory."""
    path = Path(value).expanduser()
    beside_config = (info.context or {}).get("folder", Path.cwd()) / path
    return str((path if path.exists() and not beside_config.exists() else beside_config).resolve())


def _id_or_folder(value: str, info: ValidationInfo) -> str:
    folder = resolve_path(value, info)
    return folder if Path(folder).is_dir() or value.startswith((".", "~")) else value


def check_name(name: str) -> str:
    if not name[:1].isalnum() or not all(c.isascii() and (c.isalnum() or c in "_.-") for c in name):
        raise ValueError(f"'{name}' becomes a folder name. Use letters, digits, '_', '-' and '.'.")
    return name


def _as_word(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _written_path(value: str, info: SerializationInfo) -> str:
    """`model_dump(context=function)` passes each local path through that function."""
    return info.context(value) if info.context and Path(value).is_absolute() else value


MayBePath = Annotated[str, PlainSerializer(_written_path)]
LocalPath = Annotated[MayBePath, AfterValidator(resolve_path)]
IdOrFolder = Annotated[MayBePath, AfterValidator(_id_or_folder)]
Name = Annotated[str, AfterValidator(check_name)]
Word = Annotated[str, BeforeValidator(_as_word)]


class Columns(Settings):
    text: str = "text"
    """The text."""
    image: str = "image"
    """The picture, in a Hub data set."""
    label: str = "label"
    """The label: one of `labels`, one of `label_values`, or a zero-based index."""
    id: str | None = None
    """A unique id. By default the column `id` if there is one, else the row's number."""
    split: str | None = None
    """`train`, `validation` or `test`. By default the column `split` if there is one."""
    group: str | None = None
    """Rows with the same value stay in one split."""
    rationale: str | None = None
    """Words of the text, most important first. They become the reference `rationale`."""


class Reference(Settings):
    kind: Literal["file", "lexicon", "marked", "column", "naive_bayes", "gpt", "open_model"] = "file"
    """Where the rationale comes from; see [references](../docs/references.md)."""
    path: LocalPath | None = None
    """`file`: the rankings. `gpt`: the Batch output, once you have it. `lexicon`: a local copy of the archive."""
    description: str | None = None
    """Who or what made the rationale, for the report."""
    model: MayBePath = "gpt-5.5-2026-04-23"
    """`gpt`: the model to ask. `open_model`: the Hub id or folder of an instruction model, which has no default."""
    revision: str | None = None
    """`open_model`: a commit or tag on the Hub."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """`open_model`: the precision of its weights."""
    submit_batch: bool = False
    """`gpt`: your consent that the study sends the texts to the Batch API, at your cost, and waits for the replies."""
    endpoint: str | None = None
    """`gpt`: the base URL of an OpenAI-compatible API. Without `submit_batch`, each text is sent there directly."""
    key_variable: str = "OPENAI_API_KEY"
    """`gpt`: the environment variable that holds the key."""
    max_words: PositiveInt = 20
    """`gpt` and `open_model`: the most words to ask for."""
    requests_per_minute: float = Field(default=300, gt=0)
    """`gpt`: the pace of requests."""

    @model_validator(mode="after")
    def _complete(self, info: ValidationInfo) -> Self:
        if self.kind == "open_model":
            if "model" not in self.model_fields_set or self.path:
                raise ValueError("a reference of kind 'open_model' needs a 'model', and takes no 'path'.")
            self.model = _id_or_folder(self.model, info)
        if self.submit_batch and (self.kind != "gpt" or self.path):
            raise ValueError("'submit_batch' is for a reference of kind 'gpt' without a 'path'. Remove one of them.")
        if self.kind == "file" and not self.path:
            raise ValueError("a reference of kind 'file' needs a 'path'.")
        if self.endpoint and not self.endpoint.startswith(("http://", "https://")):
            raise ValueError("'endpoint' must start with https:// or http://.")
        if self.endpoint and any(character in self.endpoint for character in "@?"):
            raise ValueError("'endpoint' is recorded, so it may hold no password or query. Use 'key_variable'.")
        return self


class LengthBuckets(Settings):
    edges: list[PositiveInt] = Field(min_length=2)
    """`[15, 40, 70]` makes two buckets: from 15 to 39, and from 40 to 69."""
    tokenizer: IdOrFolder | None = None
    """The Hub id or folder of the one model whose tokens are counted for all. By default words are counted."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.edges != sorted(set(self.edges)):
            raise ValueError("'edges' must rise, as in [15, 40, 70].")
        return self


class Dataset(Settings):
    source: Literal[tuple(SOURCES)] = "table"  # type: ignore[valid-type]
    """The kind of data; see [data](../docs/data.md)."""
    path: LocalPath | None = None
    """A local file or folder. It replaces the source's download."""
    id: str | None = None
    """`hub` and `image_hub`: the data set's Hub id."""
    subset: str | None = None
    """The Hub data set's configuration."""
    revision: str | None = None
    """The Hub data set's commit or tag."""
    columns: Columns = Columns()
    """Column names."""
    labels: list[Word] | None = None
    """Class names, in order. A decoder answers with these words. Named sources have their own."""
    label_values: list[Word] | None = None
    """What the file holds for each of `labels`, if that is neither the name nor the index."""
    prompt: str = "Text: {text}\nLabel:"
    """The prompt for decoders. `{text}` stands for the text."""
    system: str | None = None
    """The system message for decoders. Without a chat template, it is a paragraph before the prompt."""
    plain_text: bool = False
    """Put every text in lower case, and remove its punctuation."""
    train: PositiveInt | None = None
    """The most training examples; all by default."""
    epochs: PositiveInt | None = None
    """Replaces each model's `finetune.epochs` for this data set."""
    validation: PositiveInt | None = 200
    """The most validation examples."""
    test: PositiveInt | None = 100
    """The most examples to explain."""
    balanced: bool | None = None
    """Take equally many of each class. By default true for the named text sources."""
    scored_classes: list[Word] | None = Field(default=None, min_length=1)
    """Explain texts of these `labels` only, and judge DMDIntel's claims for each by itself. Training uses all."""
    length_buckets: LengthBuckets | None = None
    """Explain equally many texts from each range of lengths."""
    min_words: PositiveInt = 1
    """Shorter texts are left out, and counted."""
    max_words: PositiveInt | None = None
    """Longer texts are left out, and counted."""
    split_seed: int = 0
    """Fixes the splits, and so the examples that every model, seed and method sees."""
    offensive: Literal["drop", "hate", "normal"] = "drop"
    """`hatexplain`: what becomes of posts whose majority label is offensive."""
    k: list[PositiveInt] | None = Field(default=None, min_length=1)
    """Replaces `evaluation.k` for this data set."""
    references: dict[Name, Reference] = {}
    """Rationales to compare explanations with. Without any, the study reports faithfulness alone."""
    illustration: bool = False
    """Marks the results as an illustration, which no claim rests on."""

    @property
    def origin(self) -> Source:
        return SOURCES[self.source]

    @property
    def inputs(self) -> str:
        return self.origin.inputs

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.origin.needs == "path" and not self.path:
            raise ValueError(f"the source '{self.source}' needs a 'path'.")
        if self.origin.needs == "id" and not (self.id or self.path):
            raise ValueError(f"the source '{self.source}' needs an 'id', as in stanfordnlp/imdb.")
        if self.max_words and self.max_words < self.min_words:
            raise ValueError("'max_words' is below 'min_words', so no text would be left.")
        if self.balanced is None:
            self.balanced = bool(self.origin.labels)
        if self.inputs == "text":
            self._complete_text()
        elif self.references:
            raise ValueError("image data takes no 'references'. Remove them.")
        elif any((self.system, self.plain_text, self.scored_classes, self.length_buckets)):
            raise ValueError("'system', 'plain_text', 'scored_classes' and 'length_buckets' are for texts.")
        return self

    def _complete_text(self) -> None:
        self.labels = self.labels or list(self.origin.labels)
        if not self.labels or len(self.labels) < 2 or len(set(map(name_key, self.labels))) < len(self.labels):
            raise ValueError("'labels' must list two or more different class names, as in [negative, positive].")
        if self.origin.labels and len(self.labels) != len(self.origin.labels):
            raise ValueError(f"the source '{self.source}' has the classes {', '.join(self.origin.labels)}.")
        if self.label_values and len(set(map(name_key, self.label_values))) != len(self.labels):
            raise ValueError("'label_values' needs one different value for each of 'labels'.")
        if self.prompt.count("{text}") != 1:
            raise ValueError("'prompt' must hold {text} exactly once.")
        for name in set(self.scored_classes or ()) - set(self.labels):
            raise ValueError(f"'scored_classes' names '{name}', which is no label. {suggest(name, self.labels)}")
        kinds = {reference.kind for reference in self.references.values()}
        if "marked" in kinds and not self.origin.has_marks:
            marked = [name for name, source in SOURCES.items() if source.has_marks]
            raise ValueError(f"only these sources have a 'marked' reference: {', '.join(marked)}.")
        if "lexicon" in kinds and len(self.labels) != 2:
            raise ValueError("a 'lexicon' reference needs two labels, the negative one first.")
        if "column" in kinds and not self.columns.rationale:
            raise ValueError("a 'column' reference needs 'columns.rationale'.")
        if self.columns.rationale and "column" not in kinds:
            self.references = {**self.references, "rationale": Reference(kind="column")}
