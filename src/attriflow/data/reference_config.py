"""The config of a reference: a set of rationales, such as people's highlights, that explanations are compared with."""

from typing import Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from attriflow.data.names import LocalPath, MayBePath, id_or_folder
from attriflow.settings import Settings


class Reference(Settings):
    kind: Literal[
        "file", "lexicon", "marked", "column", "naive_bayes", "gpt", "open_model", "positions", "spans", "scores"
    ] = "file"
    """Where the important words come from, such as a file, a lexicon or a language model, and in what form. See
    [references](../docs/references.md)."""
    path: LocalPath | None = None
    """For the kind `file`, the file of rankings. For `gpt`, the output of a batch that you submitted. For `lexicon`, a
    local copy of the vaderSentiment archive. For `positions`, `spans` and `scores`, a table with the examples' ids, if
    the marks are not in the data's own table."""
    columns: str | dict[str, str] | None = None
    """For the kinds `positions`, `spans` and `scores`, the column that holds the marked words' positions, the marked
    spans or the words' scores. For an input of several fields, write `{FIELD: COLUMN}` for each annotated field."""
    description: str | None = None
    """Who or what made the reference. The report prints this."""
    model: MayBePath = "gpt-5.5-2026-04-23"
    """For the kind `gpt`, the model to ask. For `open_model`, the Hub id or folder of an instruction-tuned model, which
    you must give."""
    revision: str | None = None
    """For the kind `open_model`, the model's commit or tag on the Hub."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """For the kind `open_model`, the precision of the model's weights."""
    submit_batch: bool = False
    """For the kind `gpt`, your consent that the study sends the texts to OpenAI's Batch API, at your cost. It then
    waits for the replies."""
    endpoint: str | None = None
    """For the kind `gpt`, the base URL of an OpenAI-compatible API. Without `submit_batch`, each text is sent there
    directly."""
    key_variable: str = "OPENAI_API_KEY"
    """For the kind `gpt`, the environment variable that holds the API key."""
    max_words: PositiveInt = 20
    """For the kinds `gpt` and `open_model`, the most words that the model is asked to rank."""
    requests_per_minute: float = Field(default=300, gt=0)
    """For the kind `gpt`, the most requests to send in a minute."""

    @property
    def reads_columns(self) -> bool:
        """Whether the rationales are read from the table columns in `columns`: as word positions, spans or word
        scores."""
        return self.kind in ("positions", "spans", "scores")

    @model_validator(mode="after")
    def _complete(self, info: ValidationInfo) -> Self:
        if self.reads_columns != bool(self.columns):
            raise ValueError("'columns' is for the kinds 'positions', 'spans' and 'scores', which all need it.")
        if self.kind == "open_model":
            if "model" not in self.model_fields_set or self.path:
                raise ValueError("a reference of kind 'open_model' needs a 'model', and takes no 'path'.")
            self.model = id_or_folder(self.model, info)
        if self.submit_batch and (self.kind != "gpt" or self.path):
            raise ValueError("'submit_batch' is for a reference of kind 'gpt' without a 'path'. Remove one of them.")
        if self.kind == "file" and not self.path:
            raise ValueError("a reference of kind 'file' needs a 'path'.")
        if self.endpoint and not self.endpoint.startswith(("http://", "https://")):
            raise ValueError("'endpoint' must start with https:// or http://.")
        if self.endpoint and any(character in self.endpoint for character in "@?"):
            raise ValueError("'endpoint' is recorded, so it may hold no password or query. Use 'key_variable'.")
        return self
