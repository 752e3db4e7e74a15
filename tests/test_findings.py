"""The results page and the README say what the kept results say."""

import shutil
from importlib import import_module

import pytest
from studies import ROOT


@pytest.fixture
def findings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    import findings.pages

    return findings


def test_the_pages_are_as_the_results_give_them(findings):
    stale = [path.name for path, text in findings.pages.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `python -m findings`"


@pytest.fixture
def means(findings, tmp_path, monkeypatch):
    """The default study's table, in a copy that the pages are then written from."""
    monkeypatch.setattr(findings.kept, "FOLDER", shutil.copytree(ROOT / "findings", tmp_path / "findings"))
    return tmp_path / "findings/default/means.csv"


def test_other_results_change_both_pages_and_their_figures(findings, means):
    means.write_text(means.read_text().replace("beats,holds", "beats,weakens"))
    drawn = means.parent.parent / "small_llms/means.csv"
    drawn.write_text(drawn.read_text().replace("auprc/human,pca,0.4", "auprc/human,pca,0.44"))
    changed = {path.name for path, text in findings.pages.pages().items() if path.read_text(encoding="utf-8") != text}
    assert changed == {"README.md", "results.md", "settings.svg", "hate-speech.svg"}


def test_a_sentence_that_the_results_contradict_stops_the_page(findings, means):
    means.write_text(means.read_text().replace(",unclear,", ",beats,"))
    with pytest.raises(ValueError, match="no longer bear out the sentence"):
        findings.pages.pages()


def test_the_benchmarks_import_and_name_their_groups(monkeypatch):
    """They take an hour and run in no other test, so a renamed module would break them unnoticed."""
    monkeypatch.syspath_prepend(ROOT)
    modules = {file.stem: import_module(f"benchmarks.{file.stem}") for file in ROOT.glob("benchmarks/[!_]*.py")}
    assert {"omenn", "images", "short"} <= modules["pairs"].GROUPS.keys()
