"""The report's two pages as a reader meets them: on a wide screen, on a phone, on paper, and after a killed run."""

import base64
import csv
import io
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import tiny
from PIL import Image
from studies import Study

PAGES = ("report.html", "details.html")
LONG_NAMES = {name: f"{name.capitalize()} of all the explanations" for name in ("comprehensiveness", "sufficiency")}
A4_PIXELS = 718


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("pages")
    study = Study.small(
        folder,
        models,
        datasets={"d": {"test": 24}},
        models={"llama": {"id": str(tiny.planted_folder(models))}},
        methods=["omenn", "attention"],
        metrics=["agreement", "faithfulness", "srg"],
        evaluation={"alternatives": {"rank_by": ["magnitude"]}},
        display_names=LONG_NAMES | {"llama": "=<b>Llama"},
    )
    del study.config["models"]["llama"]["finetune"]
    pd.DataFrame(tiny.reviews(200)).to_csv(folder / "data.csv", index=False)
    study.output = study.run("--until", "report")[1]
    return study


def open_all(browser, page, **size):
    browser.open(page, **size)
    browser.each("details", "e.open = true")


def test_the_first_screen_and_the_terminal_give_the_answer_that_the_result_files_hold(study, browser):
    means = pd.read_csv(study.results / "main_table.csv").set_index("method")["mean"][["omenn", "attention"]]
    pairs = pd.read_csv(study.results / "comparisons.csv").set_index(["metric", "method_a", "method_b"])
    is_clear = pairs["better"]["comprehensiveness", "attention", "omenn"] != "undecided"
    browser.open(study.results / "report.html")
    ((sentence, bottom),) = browser.each(".answer .lead", "[e.innerText, e.getBoundingClientRect().bottom]")
    assert bottom < 400 and sentence.lower().startswith(means.idxmax()) and f"({means.max():.3f})" in sentence
    assert ("is beyond noise" if is_clear else "is within noise") in sentence
    assert sentence.lower() in study.output.lower()
    assert browser.each(".closing td", "e.innerText")[1] == browser.each(".answer .tag", "e.innerText")[0]
    assert "rank_by" not in browser.value("document.body.textContent")


@pytest.mark.parametrize("page", PAGES)
def test_each_table_links_to_its_csv_and_latex_and_copies_as_a_rectangle(study, browser, page):
    open_all(browser, study.results / page)
    select = "(getSelection().selectAllChildren(e), getSelection().toString())"
    links = "[...e.parentNode.nextElementSibling.children].map(a => a.getAttribute('href'))"
    for copied, n_rows, (as_csv, as_latex) in browser.each("table", f"[{select}, e.rows.length, {links}]"):
        rows = [line.split("\t") for line in copied.strip("\n").split("\n")]
        assert len(rows) == n_rows and len(set(map(len, rows))) == 1, copied
        if as_csv.startswith("data:"):
            cells = list(csv.reader(io.StringIO(unquote(as_csv.partition(",")[2]))))
            assert np.shape(cells) == np.shape(rows) and not any(cell[:1] == "=" for row in cells for cell in row)
        else:
            assert (study.results / as_csv).is_file()
        is_inline = as_latex.startswith("data:")
        assert r"\begin{tabular}" in (unquote(as_latex) if is_inline else (study.results / as_latex).read_text())


@pytest.mark.parametrize("page", PAGES)
def test_on_a_phone_figures_stay_readable_and_scrolled_tables_keep_their_row_names(study, browser, page):
    open_all(browser, study.results / page, width=360)
    assert browser.value("document.documentElement.scrollWidth") <= 360
    # The figures have 170 dots an inch, so that their 9-point labels are at least 9 pixels high.
    assert min(browser.each(".plots img", "e.width / (e.naturalWidth / 170)")) >= 72
    browser.each(".scroll", "e.scrollLeft = 9999")
    name = "[...e.querySelectorAll('td')].find(cell => cell.innerText === 'OMENN')"
    tables = browser.each(".scroll", f"[e.scrollLeft, {name}?.getBoundingClientRect().left ?? null]")
    lefts = [left for scrolled, left in tables if scrolled and left is not None]
    assert min(lefts, default=0) >= 0 and (lefts or page == "report.html")  # With one model, its tables fit.


@pytest.mark.parametrize("page", PAGES)
def test_on_paper_every_table_is_shown_whole(study, browser, page):
    browser.open(study.results / page, width=A4_PIXELS)
    browser.call("Emulation.setEmulatedMedia", media="print")
    try:
        tables = browser.each("table, .plots img", "[e.checkVisibility(), e.getBoundingClientRect().right]")
    finally:
        browser.call("Emulation.setEmulatedMedia", media="")
    assert all(is_shown and right <= A4_PIXELS for is_shown, right in tables), tables


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="Poppler is not installed")
def test_on_paper_the_words_keep_their_colours(study, browser, tmp_path):
    browser.open(study.results / "report.html")
    browser.each("body > :not(.sample)", "e.remove()")
    pdf = base64.b64decode(browser.call("Page.printToPDF", printBackground=False)["data"])
    subprocess.run(["pdftoppm", "-r", "50", "-singlefile", "-", tmp_path / "paper"], input=pdf, check=True)
    pixels = np.array(Image.open(tmp_path / "paper.ppm"), int)
    assert (pixels[..., 0] - pixels[..., 2] > 150).sum() > 100  # Strong orange.


def test_the_pages_say_that_they_are_out_of_date_until_the_change_is_undone(study, browser, tmp_path):
    """A run that stops short of the report leaves the pages as a killed one does: they are marked as it starts."""
    study = study.copied(tmp_path / "copy", ".snakemake")
    written = [(study.results / page).read_bytes() for page in PAGES]
    study.config["datasets"]["d"]["test"] = 12
    study.run("--", "results/study/data/d/test")
    for page in PAGES:
        browser.open(study.results / page)
        assert re.match(r"This page is out of date\.", browser.value("document.body.innerText"))
    study.config["datasets"]["d"]["test"] = 24
    assert study.run("--", "results/study/data/d/test")[0] == {"data/d/test"}
    assert [(study.results / page).read_bytes() for page in PAGES] == written
