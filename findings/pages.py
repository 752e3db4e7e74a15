"""Renders the results page and the README's findings from the templates and tables in findings/."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from findings import figure
from findings.kept import FOLDER, Kept, markdown, with_interval

_IN_README = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- /findings -->)", re.DOTALL)


def pages() -> dict[Path, str]:
    """Return the text that each generated file should hold: the results page, its figure and the whole README."""
    templates = Environment(
        loader=FileSystemLoader(FOLDER), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.globals |= {"Kept": Kept, "markdown": markdown, "with_interval": with_interval, "since": _since}
    results, headlines = (templates.get_template(f"{name}.md.jinja").render() for name in ("results", "headlines"))
    readme = FOLDER.parent / "README.md"
    with_headlines, replacements = _IN_README.subn(lambda _: headlines, readme.read_text(encoding="utf-8"))
    if replacements != 1:
        raise ValueError("The README has lost the marks around its findings.")
    docs = FOLDER.parent / "docs"
    return {
        docs / "results.md": results,
        docs / "small-llms.svg": figure.small_llms(Kept("small_llms")),
        readme: with_headlines,
    }


def _since(*conditions: object) -> str:
    """Guard a sentence of a template: raise an error unless all the conditions on which that sentence rests are true.

    A template calls this as `since(...)`, right after the sentence. It adds no text to the page.
    """
    if not all(conditions):
        raise ValueError("The results no longer bear out the sentence at this line of the template. Rewrite it.")
    return ""
