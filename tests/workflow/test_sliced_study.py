"""Adding slices to a finished study, sharing it, and reading its failure cases."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from studies import Study, compile_at_acl_width, doc_example

import attriflow
from attriflow import cli
from attriflow.evaluation.explanation_table import with_metrics

CLOSING = {"aggregate", "report", "tracking"}
GENRES = ["=sci_fi & <b>50%", "007", "privatevalue"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("sliced")
    study = Study.small(
        folder,
        models,
        datasets={"d": {"test": 12, "references": {"marked": {"kind": "positions", "columns": "position"}}}},
        metrics=["faithfulness", "agreement"],
    )
    data = pd.read_csv(folder / "data.csv")
    data["position"] = [f"[{text.split().index(word)}]" for text, word in zip(data["text"], data["why"], strict=True)]
    data.assign(genre=GENRES * 20).to_csv(folder / "data.csv", index=False)
    study.run("--", "results/study/aggregate")
    study.unsliced_verdicts = (study.results / "verdicts.csv").read_bytes()
    study.config["evaluation"] = {"slices": ["length", "correct", "class", "genre"]}
    study.ran, _ = study.run()
    return study


def test_adding_slices_computes_only_tables_whose_means_are_those_of_pandas(study):
    assert study.ran == CLOSING and (study.results / "verdicts.csv").read_bytes() == study.unsliced_verdicts
    stored = attriflow.load_study(study.results)
    data = pd.read_csv(study.folder / "data.csv", dtype=str)
    values = stored.metrics.query("metric == 'comprehensiveness'").merge(data, left_on="example_id", right_on="id")
    rows = stored.table("slices").query("by == 'genre' and metric == 'comprehensiveness' and about == 'mean'")
    expected = values.groupby(["genre", "method"], observed=True)["value"].mean().to_dict()
    assert rows.set_index(["slice", "method"])["mean"].to_dict() == pytest.approx(expected)
    assert set(rows.query("method == 'omenn'")["verdict"]) == {"no verdict"}
    page = (study.results / "report.html").read_text()
    assert page.count("(exploratory)</h3>") == 4 and "&lt;b&gt;50%" in page and "<b>50%" not in page
    assert len(list(study.results.glob("figures/d--llama--slices-*.pdf"))) == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_compile(study, tmp_path):
    tables = [file.read_text() for file in study.results.glob("tables/*slices*.tex")]
    assert len(tables) == 4 and all("exploratory" in table for table in tables)
    compile_at_acl_width(tables, tmp_path)


def test_a_misspelt_column_starts_no_job_and_an_edited_one_renews_the_tables(study, tmp_path):
    study = study.copied(tmp_path / "copy")
    study.config["evaluation"]["slices"] = ["genr"]
    ran, output = study.run(succeeds=False)
    assert not ran and "Did you mean 'genre'?" in output
    study.config["evaluation"]["slices"] = ["length", "correct", "class", "genre"]
    data = study.folder / "data.csv"
    data.write_text(data.read_text().replace("privatevalue", "edited"))
    ran, _ = study.run("--", "results/study/aggregate")
    assert not [key for key in ran if key.startswith("runs/")]
    assert "edited" in (study.results / "slices.csv").read_text()


@pytest.mark.parametrize("with_texts", [False, True])
def test_an_archive_verifies_its_slices_and_names_them_only_with_the_texts(study, tmp_path, capsys, with_texts):
    archive = tmp_path / "study.zip"
    study.attriflow("export", "study.yaml", "--output", archive, "--anonymous", *["--with-texts"] * with_texts)
    assert cli.main(["verify", str(archive)]) == 0 and "All its means follow" not in capsys.readouterr().out
    with zipfile.ZipFile(archive) as opened:
        assert any(b"privatevalue" in opened.read(name) for name in opened.namelist()) == with_texts
    shared, stored = (attriflow.load_study(place) for place in (archive, study.results))
    pd.testing.assert_frame_equal(*(one.table("slices").drop(columns="slice") for one in (shared, stored)))
    if with_texts:
        pd.testing.assert_frame_equal(*(one.explanations().drop(columns="explanation") for one in (shared, stored)))


def test_explanations_come_with_their_metric_values_and_marks(study, monkeypatch):
    stored = attriflow.load_study(study.results)
    rows = stored.explanations().set_index(["method", "example_id"])
    data = pd.read_csv(study.folder / "data.csv", index_col="id")
    for value in stored.metrics.query("metric == 'comprehensiveness'").itertuples():
        row = rows.loc[value.method, value.example_id]
        assert row["comprehensiveness"] == value.value and row["text"] == data["text"][value.example_id]
        for reference in ("marked", "rationale"):
            assert np.array(row["words"])[row[f"marks/{reference}"]].tolist() == [data["why"][value.example_id]]
    monkeypatch.chdir(study.folder)
    names = {}
    exec(doc_example("docs/slices.md", "python", "nsmallest"), names)
    assert names["worst"]["comprehensiveness"].iloc[0] == rows.loc["omenn"]["comprehensiveness"].min()


def test_a_metric_replaces_no_column_and_goes_with_the_predicted_class_only():
    place = {"dataset": "d", "model": "m", "seed": 0, "method": "a", "variant": "main"}
    rows = pd.DataFrame(place | {"example_id": ["1", "1", "2"], "output": [0.1, 0.2, 0.3]})
    values = pd.DataFrame(place | {"example_id": ["2", "3", "1"], "metric": "output", "value": [2.0, 3.0, 1.0]})
    pd.testing.assert_frame_equal(with_metrics(rows, values), rows.assign(**{"metric:output": [1, np.nan, 2]}))
