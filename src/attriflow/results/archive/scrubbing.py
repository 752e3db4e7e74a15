"""Taking this machine's paths, secret options, and on request the author's names, out of all that goes into an archive.

A name that is an ordinary word, such as `max`, is taken only out of paths. The hash of a file that held a name or a
path is dropped, since it would confirm a guess.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.secret_names import is_distinctive, is_secret
from attriflow.study.config.study import Study

M = TypeVar("M", bound=BaseModel)
_FOLDERS = re.compile(r"(?<![\w.:/~)}\]*!-])~?(?:/[\w.@+-]+)+/(?=[\w.@+-])")
"""Matches the folders of an absolute path: `/data/lists/` in `/data/lists/a.txt`."""
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+|(?:https?://|git(?:hub|lab)\.com[/:])[\w./:~-]*[\w/]")
"""Matches an e-mail or web address. One with a name in it is removed whole, since the remainder could tell as much."""
_NO_ADDRESS = "https://withheld.invalid"
FILL_IN = "FILL-IN"
"""The placeholder for a secret in an archive. Each secret gets its own number, as in `FILL-IN-1`."""


@dataclass(frozen=True)
class SecretOption:
    """An option of a method or a metric that holds a secret, such as an API key."""

    place: str
    """Where the option stands in the config, such as `headers.Authorization of my_method`."""
    name: str
    """The key that shows the option to be a secret, such as `Authorization`. Of several nested ones, the outermost."""
    value: str


def secret_options(study: Study) -> list[SecretOption]:
    """Find the API keys and passwords in the options of a study's methods and metrics, by the options' names.

    A method's variants, which are further sets of options for it, are searched too.
    """
    mappings = [(choice.label, choice.options) for choice in study.methods]
    mappings += [(choice.label, choice.tune) for choice in study.methods]
    mappings += [(choice.label, changes) for choice in study.methods for changes in choice.variants.values()]
    mappings += [(choice.label, choice.options) for choice in study.metrics]
    return [secret for label, options in mappings for secret in _secrets_in(options, label, ())]


def _secrets_in(value: object, label: str, names: tuple[str, ...]) -> Iterator[SecretOption]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secrets_in(item, label, (*names, str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, label, names)
    elif value not in (None, "") and not isinstance(value, bool):
        telling_names = [name for name in names if is_secret(name, value)]
        if telling_names:
            yield SecretOption(f"{'.'.join(names)} of {label}", telling_names[0], str(value))


class Scrubber:
    """Replaces paths, endpoints, secrets and the author's names in texts, JSON values, Pydantic models and tables.

    Each name gets a stand-in of its own, so that things with different names stay apart.
    """

    def __init__(
        self,
        places: dict[str, str],
        endpoints: list[str],
        names: list[str],
        is_anonymous: bool,
        secrets: Sequence[SecretOption] = (),
    ) -> None:
        """Prepare the replacements.

        `places` maps each of the user's paths to its path in the archive. `endpoints` are web addresses to take out.
        The author's `names`, and all absolute paths, are replaced only if `is_anonymous`.
        """
        self._is_anonymous = is_anonymous
        self._places = {path: f"./{place}" for path, place in places.items()}
        if Path.cwd().name:
            self._places[str(Path.cwd())] = "."
        self._paths = re.compile(f"(?<![\\w.])(?:{_any_of(list(self._places))})(?![\\w.-])")
        self._endpoints = re.compile(_any_of([endpoint.rstrip("/") for endpoint in endpoints]))
        self._stand_ins = {name: f"anonymous{number}" for number, name in enumerate(names, 1)}
        self._names = _name_pattern(names)
        self.secrets = secrets
        values = dict.fromkeys(secret.value for secret in secrets)
        self._blanks = {value: f"{FILL_IN}-{number}" for number, value in enumerate(values, 1)}
        self.distinctive_secrets = list(filter(is_distinctive, values))
        """The secrets that are unlikely to occur by chance, and so are replaced in any text.

        A secret like `1234` or `none` is replaced only where it is the value of its own option.
        """
        self._secret_texts = re.compile(_any_of(self.distinctive_secrets))

    def without_secrets(self, text: str) -> str:
        """The text with `FILL-IN-1` and so on in place of the `distinctive_secrets`. Nothing else is replaced."""
        return self._secret_texts.sub(lambda match: self._blanks[match[0]], text)

    def text(self, text: str) -> str:
        """The text with secrets, API addresses and the user's paths replaced, and if anonymous, the author's names."""
        text = self._paths.sub(lambda match: self._places[match[0]], self.without_secrets(text))
        text = self._endpoints.sub(_NO_ADDRESS, text)
        if not self._is_anonymous:
            return text
        text = _ADDRESS.sub(self._without_address, text)
        text = _FOLDERS.sub(self._without_folders, text)
        return self._names.sub(lambda match: self._stand_ins[match[match.lastindex or 0].lower()], text)

    def _without_address(self, match: re.Match[str]) -> str:
        """The replacement for a matched e-mail or web address: itself, unless it holds one of the author's names.

        A web address is then replaced by a dummy URL, since the config may be valid only with a URL there.
        """
        if not self.name_in(match[0]):
            return match[0]
        return _NO_ADDRESS if match[0].startswith("http") else "anonymous"

    def _without_folders(self, match: re.Match[str]) -> str:
        """The replacement for the matched folders of an absolute path, which is `./`.

        Folders that occur in one of the archive's paths stay, as `/lists/` must in a plug-in's `HERE + "/lists/a.txt"`.
        """
        return match[0] if any(match[0] in place for place in self._places.values()) else "./"

    def name_in(self, text: str) -> str | None:
        """The first of the author's names that occurs in the text, or None."""
        match = self._names.search(text)
        return match[0] if match else None

    def json(self, value: object, keys: tuple[str, ...] = ()) -> object:
        """A copy of a JSON value with `text` applied to its keys and strings, and with secret options replaced.

        `keys` is the path of keys that leads to `value`, by which a secret option is recognised.
        """
        if isinstance(value, dict):
            return {self.text(key): self.json(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item, keys) for item in value]
        if any(secret.name in keys and secret.value == str(value) for secret in self.secrets):
            return self._blanks[str(value)]
        return self.text(value) if isinstance(value, str) else value

    def model(self, model: M) -> M:
        """A copy of a Pydantic model with `json` applied to its content. Raises an error if the copy is not valid."""
        try:
            return type(model).model_validate(self.json(plain(model.model_dump(exclude_unset=True))))
        except ValidationError as error:
            fault = error.errors()[0]
            raise AttriflowError(
                f"Without paths and names, '{'.'.join(map(str, fault['loc']))}' is not valid ({fault['msg']}). "
                "Take the name out of the config and run the study again, or export without --anonymous."
            ) from None

    def table(self, table: pa.Table) -> pa.Table:
        """The table with the method `text` applied to each string in it, and without its schema's metadata.

        Raises an error if two different strings of a column become the same.
        """
        for index, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type) or field.type in (pa.string(), pa.large_string()):
                column = table[index].cast(pa.string()).combine_chunks().dictionary_encode()
                names = [self.text(name) for name in column.dictionary.to_pylist()]
                if len(set(names)) < len(names):
                    raise AttriflowError(
                        f"Without paths and names, two values of '{field.name}' are the same. Rename one."
                    )
                table = table.set_column(index, field.name, pa.array(names, pa.string()).take(column.indices))
        return table.replace_schema_metadata()


def _name_pattern(names: list[str]) -> re.Pattern[str]:
    """A pattern that matches any of the author's names, and has the name as its last matched group.

    A commit hash also matches if more digits follow it. A short name of hexadecimal digits, such as `ada`, does not
    match within a hash.
    """
    commits = [name for name in names if re.fullmatch("[0-9a-f]{7,}", name)]
    like_hashes = [name for name in names if re.fullmatch("[0-9a-f]{,6}", name)]
    words = [name for name in names if name not in (*commits, *like_hashes)]
    alternatives = (
        f"(?<![a-z])({_any_of(words)})(?![a-z])",
        f"(?<![a-z0-9])({_any_of(like_hashes)})(?![a-z0-9])",
        f"(?<![0-9a-f])({_any_of(commits)})[0-9a-f]*",
    )
    return re.compile("|".join(alternatives), re.IGNORECASE)


def _any_of(texts: list[str]) -> str:
    """A regular expression for any of these texts. The longest comes first, since one may begin with another."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
