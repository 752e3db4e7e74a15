"""Finding the secrets among the options of a study's methods and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from attriflow.cache.secret_names import is_secret
from attriflow.study.config.study import Study


@dataclass(frozen=True)
class SecretOption:
    place: str
    """Such as `headers.Authorization of my_method`."""
    name: str
    """The outermost name that says that it is a secret."""
    value: str


def secret_options(study: Study) -> list[SecretOption]:
    mappings = [(choice.label, choice.options) for choice in study.methods]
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
