"""Renders the results page and the README's findings from the templates and tables in findings/."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from findings.figure import draw
from findings.kept import FOLDER, MODELS, Kept, Panel, size_needed, with_interval

_DOCS = FOLDER.parent / "docs"
_IN_README = re.compile(r"(?<=<!-- findings -->\n).*(?=<!-- /findings -->)", re.DOTALL)


def pages() -> dict[Path, str]:
    """Return the text that each generated file should hold: the results page, its figures and the whole README."""
    figures: dict[Path, str] = {}

    def figure(name: str, description: str, *panels: Panel) -> str:
        """Draw a figure of the results page, and return the Markdown that shows it."""
        figures[_DOCS / "figures" / f"{name}.svg"] = draw(panels)
        return f"![{description}](figures/{name}.svg)"

    templates = Environment(
        loader=FileSystemLoader(FOLDER), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    templates.globals |= {"Kept": Kept, "Panel": Panel, "figure": figure}
    templates.globals |= {"MODELS": MODELS, "size_needed": size_needed, "with_interval": with_interval, "since": _since}
    results = templates.get_template("results.md.jinja").render(is_readme=False)
    headlines = templates.get_template("findings.md.jinja").render(is_readme=True).strip() + "\n"
    readme = FOLDER.parent / "README.md"
    with_headlines, replacements = _IN_README.subn(lambda _: headlines, readme.read_text(encoding="utf-8"))
    if replacements != 1:
        raise ValueError("The README has lost the marks around its findings.")
    return {_DOCS / "results.md": results, readme: with_headlines} | figures


def _since(*conditions: object) -> str:
    """Guard a sentence of a template: raise an error unless all the conditions on which that sentence rests are true.

    A template calls this as `since(...)`, right after the sentence. It adds no text to the page.
    """
    if not all(conditions):
        raise ValueError("The results no longer bear out the sentence at this line of the template. Rewrite it.")
    return ""
