"""The settings of a reference."""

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
    """Where the rationale comes from; see [references](../docs/references.md)."""
    path: LocalPath | None = None
    """`file`: the rankings. `gpt`: the Batch output, once you have it. `lexicon`: a local copy of the archive.
    `positions`, `spans` and `scores`: a table with the examples' ids, if they are not in the data's own."""
    columns: str | dict[str, str] | None = None
    """`positions`, `spans` and `scores`: the column that holds them, or one for each field."""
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

    @property
    def reads_columns(self) -> bool:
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
