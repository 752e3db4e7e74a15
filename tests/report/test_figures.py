"""Saving a figure."""

import io
import re
import zlib

import matplotlib
from fontTools import subset
from fontTools.ttLib import TTFont

from attriflow.report import figures


def saved(folder, title, **style):
    with matplotlib.rc_context(figures.STYLE | style):
        figures.Figures(folder).save(figures.plot_losses(title, {0: [2, -1]}), "loss")
    return (folder / "loss.pdf").read_bytes(), (folder / "loss.png").read_bytes()


def test_a_pdf_of_common_characters_is_cut_from_a_small_font(tmp_path, monkeypatch):
    saved(tmp_path / "first", "The small font is made on first use")
    glyph_counts, cut = [], subset.Subsetter.subset
    monkeypatch.setattr(
        subset.Subsetter, "subset", lambda self, font: (glyph_counts.append(font["maxp"].numGlyphs), cut(self, font))
    )
    pdf, _ = saved(tmp_path / "second", "AVATAR \u2020")
    stream = re.search(rb"/Length1 .*?stream\n(.*?)\nendstream", pdf, re.DOTALL)[1]
    assert "glyf" in TTFont(io.BytesIO(zlib.decompress(stream)))
    assert 0 < max(glyph_counts) < 200


def test_the_small_font_changes_no_pixel_and_other_characters_still_show(tmp_path):
    title = "AVATAR office \u00e9 \u03bb \u0416"
    assert saved(tmp_path / "ours", title)[1] == saved(tmp_path / "whole", title, **{"font.family": "sans-serif"})[1]
