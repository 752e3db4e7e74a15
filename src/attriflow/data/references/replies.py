"""The store of a language model's replies, which have been paid for. Each is a file named after its request's hash."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.data.config import Reference
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_json, write_json

if TYPE_CHECKING:
    import openai

Json = dict[str, object]
"""The body of a request or of a reply, as OpenAI's API defines it."""
REFUSAL_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
"""The API's error codes for a text that it refuses to read."""
REFUSAL: Json = {"choices": [{"finish_reason": "content_filter", "message": {}}]}
"""The reply that is stored for a refused text, so that the text is not sent again."""
_RETRIES = 8


class Replies:
    """A folder of a language model's replies from one API endpoint, used like a dict keyed by the requests' hashes.

    It also makes the OpenAI client for that endpoint.
    """

    def __init__(self, folder: Path, settings: Reference) -> None:
        self.folder = folder
        self.settings = settings
        self.endpoint = settings.endpoint or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"

    def key(self, body: Json) -> str:
        """The hash of the endpoint and a request, under which the reply is stored."""
        return sha256_json([self.endpoint, body])

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def __contains__(self, key: str) -> bool:
        return self.path(key).exists()

    def __setitem__(self, key: str, reply: Json) -> None:
        write_json(self.path(key), reply)

    def __getitem__(self, key: str) -> Json:
        try:
            return read_json(self.path(key))
        except AttriflowError:
            raise AttriflowError(
                f"The stored reply {self.path(key)} is damaged. Delete that file to ask again."
            ) from None

    @property
    def shown_endpoint(self) -> str:
        """The endpoint's name for messages. An address from the environment is not shown: it may hold a password."""
        return self.settings.endpoint or "The OpenAI API"

    def missing_key(self) -> str | None:
        """The message that asks for the API key if its environment variable is empty, and else None."""
        if os.environ.get(self.settings.key_variable, "").strip():
            return None
        return f"{self.shown_endpoint} needs a key. Export it as {self.settings.key_variable}."

    def client(self) -> "openai.OpenAI":
        import openai

        if problem := self.missing_key():
            raise AttriflowError(problem)
        # The client backs off after a 429, for as long as Retry-After says.
        key = os.environ[self.settings.key_variable].strip()
        return openai.OpenAI(base_url=self.endpoint, api_key=key, max_retries=_RETRIES, timeout=120)

    def failure(self, error: Exception) -> AttriflowError:
        """The error to show for a failed request. Only the status is passed on, since servers quote the API key."""
        import openai

        fault = "did not answer with JSON. Check 'endpoint'"
        if isinstance(error, openai.APIStatusError):
            remedy = {
                401: f"Check the key in {self.settings.key_variable}",
                429: "Lower 'requests_per_minute' or check your quota",
            }.get(error.status_code, "Check 'endpoint' and 'model'")
            fault = f"answered with status {error.status_code}. {remedy}"
        elif isinstance(error, openai.APIConnectionError):
            fault = "cannot be reached. Check 'endpoint' and the network"
        return AttriflowError(f"{self.shown_endpoint} {fault}, then run again: the replies so far are kept.")


def open_study_replies(root: Path, settings: Reference) -> Replies:
    """The store of paid language model replies for the study in the folder `root`.

    It is the folder `.replies` beside `root`, so that the studies there and their small trial runs share it.
    """
    return Replies(root.parent / ".replies", settings)
