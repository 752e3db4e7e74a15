"""Tables as pandas and Excel write them by default."""

import pandas as pd
import pytest
from openpyxl import Workbook

from attriflow.data.readers.tables import read_rows


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"orient": "records", "lines": True}])
def test_a_data_frames_json_gives_its_rows(tmp_path, options):
    frame = pd.DataFrame({"text": ["good", "bad", "fine"], "label": [1, 0, 1]}, index=[10, 2, 7])
    frame.to_json(tmp_path / "a.json", **options)
    assert [row.cells for row in read_rows(tmp_path / "a.json", ["text", "label"])] == frame.to_dict("records")


@pytest.mark.parametrize("hidden", [0, 1])
def test_a_hidden_sheet_yields_to_a_visible_one(tmp_path, hidden):
    book = Workbook()
    book.create_sheet()
    for index, sheet in enumerate(book.worksheets):
        sheet.sheet_state = "hidden" if index == hidden else "visible"
        sheet.append(["text"])
        sheet.append([sheet.sheet_state])
    book.save(tmp_path / "a.xlsx")
    assert [row.text("text") for row in read_rows(tmp_path / "a.xlsx", ["text"])] == ["visible"]
