"""The main table tells a win that holds from one that does not."""

from types import SimpleNamespace

import pandas as pd

from attriflow.report import main_table, typesetting
from attriflow.report.overview import Cell, Column
from attriflow.report.robustness import Mark


def test_a_verdict_that_weakens_or_reverses_has_its_letter(monkeypatch):
    stands = {"holds": ("beats", ""), "weakens": ("beats", "a"), "depends": ("worse", "B"), "open": ("unclear", "A")}
    cells = {
        name: Cell(1, 0, 2, verdict, 20, 0, Mark(name, letters, ""), "this model")
        for name, (verdict, letters) in stands.items()
    }
    monkeypatch.setattr(main_table, "build_column", lambda *_: Column("", "higher", cells, None))
    rows = pd.DataFrame({"dataset": "d", "model": "m", "metric": "x", "method": list(cells)})
    tests = pd.DataFrame(columns=["against", "verdict"])
    study = SimpleNamespace(ours=None)
    content = SimpleNamespace(means=lambda **_: rows, rows=lambda *_, **__: tests, shown=str, study=study)
    column = main_table._model_column(content, rows)
    marked = [name for name, cell in cells.items() if r"\mathrm{u}" in typesetting.cell_text(column, cell)]
    assert marked == ["weakens", "depends"]


def test_latex_gives_both_ends_of_a_lopsided_interval():
    cell = Cell(0.14, 0.08, 0.36, "beats", 20, 0, None, "any training seed")
    text = typesetting.cell_text(Column("", "higher", {"a": cell}, None), cell)
    assert text.startswith(r"0.14\,{\scriptsize[.08,\,.36]}") and "^{*}" in text
