"""Taking this machine's paths, secret options, and on request the author's names, out of all that goes into an archive.

A name that is an ordinary word, such as `max`, is taken only out of paths. The hash of a file that held a name or a
path is dropped, since it would confirm a guess.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from attriflow.cache.secret_names import is_distinctive
from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.results.archive.secret_options import SecretOption

M = TypeVar("M", bound=BaseModel)
_FOLDERS = re.compile(r"(?<![\w.:/~)}\]*!-])~?(?:/[\w.@+-]+)+/(?=[\w.@+-])")
"""The folders of any whole path, up to its last name."""
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|(?:https?://|git(?:hub|lab)\.com[/:])[\w./:~-]*[\w/]")
"""Of e-mail or the web. One with a name in it goes whole, since its rest would look clean, and tell as much."""
_NO_ADDRESS = "https://withheld.invalid"
FILL_IN = "FILL-IN"
"""With a number, it stands for a secret."""


class Scrubber:
    """Each name gets a stand-in of its own, so that what was named apart stays apart."""

    def __init__(
        self,
        places: dict[str, str],
        endpoints: list[str],
        names: list[str],
        is_anonymous: bool,
        secrets: Sequence[SecretOption] = (),
    ) -> None:
        """`places` says where each of the user's files and folders lies in the archive. `endpoints` are taken out."""
        self._is_anonymous = is_anonymous
        self._places = {path: f"./{place}" for path, place in places.items()}
        self._places |= {str(Path.cwd()): "."} if Path.cwd().name else {}
        self._paths = re.compile(f"(?<![\\w.])(?:{_any_of(list(self._places))})(?![\\w.-])")
        self._endpoints = re.compile(_any_of([endpoint.rstrip("/") for endpoint in endpoints]))
        self._stand_ins = {name: f"anonymous{number}" for number, name in enumerate(names, 1)}
        self._names = _pattern_of(names)
        self.secrets = secrets
        values = dict.fromkeys(secret.value for secret in secrets)
        self._blanks = {value: f"{FILL_IN}-{number}" for number, value in enumerate(values, 1)}
        self.distinctive_secrets = list(filter(is_distinctive, values))
        """These are taken out of any text. One like `1234` or `none` goes only where it stands under its name."""
        self._secret_texts = re.compile(_any_of(self.distinctive_secrets))

    def without_secrets(self, text: str) -> str:
        return self._secret_texts.sub(lambda match: self._blanks[match[0]], text)

    def text(self, text: str) -> str:
        text = self._paths.sub(lambda found: self._places[found[0]], self.without_secrets(text))
        text = self._endpoints.sub(_NO_ADDRESS, text)
        if not self._is_anonymous:
            return text
        text = _ADDRESS.sub(self._without_address, text)
        text = _FOLDERS.sub(self._without_folders, text)
        return self._names.sub(lambda found: self._stand_ins[found[found.lastindex or 0].lower()], text)

    def _without_address(self, found: re.Match[str]) -> str:
        """A web address stays one, since a config may demand that."""
        if not self.name_in(found[0]):
            return found[0]
        return _NO_ADDRESS if found[0].startswith("http") else "anonymous"

    def _without_folders(self, found: re.Match[str]) -> str:
        """In `HERE + "/lists/a.txt"`, the folders are the archive's own, and no whole path."""
        return found[0] if any(found[0] in place for place in self._places.values()) else "./"

    def name_in(self, text: str) -> str | None:
        found = self._names.search(text)
        return found[0] if found else None

    def json(self, value: object, keys: tuple[str, ...] = ()) -> object:
        """`keys` are those of the mappings that the value lies in."""
        if isinstance(value, dict):
            return {self.text(key): self.json(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item, keys) for item in value]
        if any(secret.name in keys and secret.value == str(value) for secret in self.secrets):
            return self._blanks[str(value)]
        return self.text(value) if isinstance(value, str) else value

    def model(self, model: M) -> M:
        try:
            return type(model).model_validate(self.json(plain(model.model_dump(exclude_unset=True))))
        except ValidationError as error:
            fault = error.errors()[0]
            raise AttriflowError(
                f"Without paths and names, '{'.'.join(map(str, fault['loc']))}' is not valid ({fault['msg']}). "
                "Take the name out of the config and run the study again, or export without --anonymous."
            ) from None

    def table(self, table: pa.Table) -> pa.Table:
        """Its columns of text."""
        for at, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type) or field.type in (pa.string(), pa.large_string()):
                column = table[at].cast(pa.string()).combine_chunks().dictionary_encode()
                names = [self.text(name) for name in column.dictionary.to_pylist()]
                if len(set(names)) < len(names):
                    raise AttriflowError(
                        f"Without paths and names, two values of '{field.name}' are the same. Rename one."
                    )
                table = table.set_column(at, field.name, pa.array(names, pa.string()).take(column.indices))
        return table.replace_schema_metadata()


def _pattern_of(names: list[str]) -> re.Pattern[str]:
    """Its last group is the name. A commit counts at any length, and a name like `ada` not within a hash."""
    commits = [name for name in names if re.fullmatch("[0-9a-f]{7,}", name)]
    like_hashes = [name for name in names if re.fullmatch("[0-9a-f]{,6}", name)]
    words = [name for name in names if name not in (*commits, *like_hashes)]
    kinds = (
        f"(?<![a-z])({_any_of(words)})(?![a-z])",
        f"(?<![a-z0-9])({_any_of(like_hashes)})(?![a-z0-9])",
        f"(?<![0-9a-f])({_any_of(commits)})[0-9a-f]*",
    )
    return re.compile("|".join(kinds), re.IGNORECASE)


def _any_of(texts: list[str]) -> str:
    """The longest first, since one may begin with another."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
