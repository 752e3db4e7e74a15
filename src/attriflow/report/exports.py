"""CSV and LaTeX in which users' text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_TEXT_COLUMNS = "dataset model method variant class metric method_a variant_a method_b variant_b reference against job"
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\u2013": "--",
    "\n": " ",
}


def _guarded(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _unguarded(value: Any) -> Any:
    return value[1:] if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value) else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.map(_guarded).to_csv(path, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    text = dict.fromkeys(_TEXT_COLUMNS.split(), str)
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(_unguarded) for name in text if name in table and len(table)})


def latex_table(header: list[str], rows: list[list[str]], caption: str) -> str:
    """A booktabs table."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def line(cells: list[str]) -> str:
        return " & ".join(f"{{{escaped(cell)}}}" for cell in cells) + r" \\"

    top = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
    ]
    body = [r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([*top, *body, r"\end{tabular}", r"\end{table}", ""])
