"""Saving a figure."""

import io
import re
import zlib

import matplotlib
from fontTools import subset
from fontTools.ttLib import TTFont

from attriflow.report import figures


def test_a_pdf_embeds_its_font_without_the_layout_tables_that_are_slow_to_cut_down(tmp_path):
    """That rests on a private default of fontTools, so this fails if a release renames it."""
    dropped_before = subset.Options().drop_tables
    with matplotlib.rc_context(figures.STYLE):
        figures.Figures(tmp_path / "figures").save(figures.plot_losses("AVATAR", {0: [2, 1]}), "loss")
    pdf = (tmp_path / "figures/loss.pdf").read_bytes()
    stream = re.search(rb"/Length1 .*?stream\n(.*?)\nendstream", pdf, re.DOTALL)[1]
    font = TTFont(io.BytesIO(zlib.decompress(stream)))
    assert "glyf" in font and "GPOS" not in font
    assert subset.Options().drop_tables == dropped_before
