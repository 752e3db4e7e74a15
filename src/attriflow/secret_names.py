"""Recognising an API key or a password by the name of the option or the environment variable that holds it."""

import re
from collections.abc import Callable, Mapping

_SECRET = re.compile(
    r"\b(\w*pass(word|wd|phrase)s?|secrets?|credentials?|authorization|bearer|cookies?"
    r"|(api|access|auth|private|license|subscription) ?keys?"
    r"|(api|access|auth|oauth|refresh|session|hf|hub|github) ?token)\b|\b(auth|pass|pwd)$"
)
_ABOUT_A_SECRET = ("file", "path", "dir", "env", "var", "variable", "name", "length")
"""An option whose name ends in one of these words is no secret: `api_key_file` only says where a key is."""
_AMBIGUOUS = ("key", "token")
"""If an option's name ends in one of these words, its value decides whether it is a secret.

`openai_key: sk-4f9a2c` is one, while `sort_key: length` is not.
"""
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{6,}|.{12,}", re.DOTALL)


def names_a_secret(name: str) -> bool:
    """Whether the name alone shows that it holds a secret, as `api_key`, `accessToken` and `DB_PASSWORD` do."""
    words = _words(name)
    return bool(_SECRET.search(" ".join(words))) and words[-1] not in _ABOUT_A_SECRET


def is_secret(name: str, value: object) -> bool:
    """Whether an option or an environment variable with this name and this value looks like a key or a password."""
    if names_a_secret(name):
        return True
    words = _words(name)
    is_one_word = isinstance(value, str) and re.fullmatch(r"[\w.:+/=-]+", value, re.ASCII) is not None
    return bool(words) and words[-1] in _AMBIGUOUS and is_one_word and is_distinctive(str(value))


def with_secrets_replaced(
    value: object, replacement: Callable[[tuple[str, ...], object], object], path: tuple[str, ...] = ()
) -> object:
    """A copy of nested options in which each secret is `replacement(the keys that lead to it, the secret)`."""
    if path and is_secret(path[-1], value) and value != "" and not isinstance(value, bool | None):
        return replacement(path, value)
    if isinstance(value, dict):
        return {key: with_secrets_replaced(item, replacement, (*path, str(key))) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    # An item of a list is judged by the list's name, so that name stays last.
    return [
        with_secrets_replaced(item, replacement, (*path[:-1], str(index), *path[-1:]))
        for index, item in enumerate(value)
    ]


def is_distinctive(text: str) -> bool:
    """Whether a text is unlikely to occur by chance: it has 12 characters or more, or 6 with a letter and a digit."""
    return _RANDOM_TEXT.fullmatch(text) is not None


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def listed_options(options: Mapping[str, object]) -> str:
    """Options as the text "name=value, name=value", with secrets withheld."""
    return ", ".join(f"{name}={_without_secrets(name, value)}" for name, value in options.items())


def _without_secrets(name: str, value: object) -> object:
    """The value of the option `name`, with each secret in it, such as an API key, replaced by "withheld".

    A report is passed around, and its set-up paragraph goes into a paper.
    """
    return with_secrets_replaced(value, lambda path, secret: "withheld", (name,))
