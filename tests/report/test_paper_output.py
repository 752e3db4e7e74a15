"""A study with sweeps, a collapsed model and the further checks: its verdicts, its LaTeX and its data frames."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tiny
from studies import Study, compile_at_acl_width, doc_example

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.views.latex import escaped

NAME = '[R&D] 100% #1 a_b ~^\\ {x} "é" -- <WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW>'
PLUGIN = """
import attriflow

@attriflow.register_method("flat")
def flat(clf, example, *, rng, levels):
    return [sum(levels)] * len(example.words)

@attriflow.register_method("flipping")
def flipping(clf, example, *, rng):
    # The deciding word has the highest score, and the smallest in size. Some texts get no ranking at all.
    if len(example.text) % 7 == 0:
        return [0] * len(example.words)
    deciding = ("great", "lovely", "superb", "awful", "broken", "poor")
    return [0.1 if word in deciding else -1 - rng.random() for word in example.words]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("paper")
    (folder / "plugin.py").write_text(PLUGIN)
    collapsed = tiny.text_model("llama")
    collapsed.lm_head.weight.data *= 1e-12
    collapsed.save_pretrained(folder / "collapsed")
    tiny.family_tokenizer("llama").save_pretrained(folder / "collapsed")
    study = Study.small(
        folder,
        models,
        datasets={"d": {"test": 24}},
        models={
            "llama": {"id": str(tiny.planted_folder(models)), "finetune": {"epochs": [1, 2], "learning_rate": 1e-4}},
            "collapsed": {"id": "./collapsed"},
        },
        plugins=["plugin.py"],
        methods=[
            "occlusion",
            {"method": "integrated_gradients", "options": {"steps": [2, 4]}},
            {"method": "flat", "options": {"levels": [1, 2]}},
            "flipping",
        ],
        evaluation={"alternatives": {"rank_by": ["magnitude"], "patch": [8], "replacement": ["<b>%;"]}},
        metrics=["agreement", "faithfulness", "srg", "randomisation"],
        display_names={"occlusion": NAME, "srg": "Gain", "integrated_gradients": "IG"},
    )
    pd.DataFrame(tiny.reviews(200)).to_csv(folder / "data.csv", index=False)
    study.output = study.run()[1]
    study.stored = attriflow.load_study(study.results)
    return study


def test_flags_stand_beside_the_answer_and_stop_its_verdicts(study):
    verdicts = study.stored.table("verdicts").query("metric == 'comprehensiveness'").set_index(["model", "method"])
    assert verdicts.loc["llama.epochs-2", "occlusion"]["verdict"] == "beats"
    assert verdicts.loc["llama.epochs-2", "integrated_gradients.steps-2"]["flag"] == "not converged"
    assert set(study.stored.table("verdicts").query("model == 'collapsed'")["verdict"]) == {"no verdict"}
    assert set(study.stored.table("comparisons").query("model == 'collapsed'")["better"]) == {"undecided"}
    opening = (study.results / "report.html").read_text()
    for text in (study.output, opening):
        assert "gives the same output for every example" in text
    assert "Not converged (integrated_gradients" in study.output and "Not converged (IG (steps: 2))" in opening
    assert "No method can be named best, since the model gives the same answer to everything." in opening
    assert "flat (no value)" in study.output and re.search(r"1.000 \[0.\d+, 1.000] fails", opening)


def test_the_report_is_short_and_its_links_reach_the_other_tables(study):
    report, details = ((study.results / name).read_text() for name in ("report.html", "details.html"))
    assert report.count('class="numbers overview"') == 1 and details.count('class="numbers overview"') == 3
    targets = re.findall(r'href="details.html#([^"]+)"', report)
    assert targets and all(f'id="{target}"' in details for target in targets)


def test_its_small_table_holds_no_text_and_agrees_with_it(study):
    study.attriflow("export", "study.yaml", "--output", "kept.csv")
    assert "means are equal; the verdicts are the same" in study.attriflow("compare", "kept.csv", study.results)
    rows = pd.read_csv(study.folder / "kept.csv").set_index(["model", "metric", "method"])
    flipping = rows.loc["llama.epochs-2", "srg", "flipping"]
    assert flipping[["verdict", "depends_on"]].tolist() == ["beats", "rank_by: magnitude"]
    assert "phone" not in (study.folder / "kept.csv").read_text() and "seconds" not in rows.index.levels[1]


def test_a_table_of_one_metric_marks_what_is_flagged_and_prints_no_rounding_noise(study):
    text = (study.results / "tables/d--comprehensiveness.tex").read_text()
    rows = {cells[1]: cells[3:] for line in text.splitlines() if (cells := line.split(" & "))[0] == "{all}"}
    _, trained, collapsed = rows[f"{{{escaped(NAME)}}}"]
    assert "flagged" not in trained and re.match(r"{0.000 .* \(flagged\)}", collapsed)
    assert "flagged" in rows["{IG (steps: 2)}"][1]


def test_the_report_shows_labels_and_rationales_and_no_claim_about_other_methods(study):
    page = (study.results / "report.html").read_text()
    assert "labelled <b>" in page and "reference: rationale" in page and "DMDIntel" not in page and "SLALOM" not in page
    assert {"d--llama.epochs-2--cost.pdf", "d--model--llama--sweep.pdf"} <= {
        path.name for path in (study.results / "figures").iterdir()
    }


def test_a_verdict_that_flips_with_a_choice_says_so_wherever_it_stands(study):
    rows = study.stored.table("robustness").query("model == 'llama.epochs-2' and about == 'verdict'")
    rows = rows.query("metric == 'srg'").set_index("method")
    assert rows.loc["flipping", ["finding", "depends_on"]].tolist() == ["beats", "rank_by: magnitude"]
    assert rows.loc["occlusion", ["finding", "robustness"]].tolist() == ["beats", "holds"]
    told = "depends on rank_by: magnitude (then loses to a control)"
    page = (study.results / "details.html").read_text()
    in_words = "changes when ranking by the size of the scores (then it loses to a control)"
    assert re.search(r"flipping \w+ .* That .* by the size of the scores", study.output) and f'"This {in_words}' in page
    assert "'patch: 8' does not apply" in study.output and "<b>%" not in page and "&lt;b&gt;%" in page
    latex = (study.results / "tables/d--llama.epochs-2--overview.tex").read_text()
    letter = re.search(r"\((\w)\)~ranking by", latex)[1].upper()
    assert re.search(rf"{{flipping}} &.*\+\\ddagger\\mathrm{{[a-z,]*{letter}", latex)
    assert (study.results / "figures/d--comprehensiveness--alternatives.pdf").exists()
    (tags,) = (run.data.tags for run in study.tracked()[1] if run.info.run_name == "study")
    assert tags["verdict/d/llama.epochs-2/srg/flipping"].startswith(f"beats; {told}")


def test_where_a_method_fails_it_has_the_random_controls_value_in_the_tables_and_in_mlflow(study):
    at = "model == 'llama.epochs-2' and metric == 'comprehensiveness'"
    values = study.stored.metrics.query(at).pivot(index="example_id", columns="method", values="value")
    failures, expected = values["flipping"].isna().sum(), values["flipping"].fillna(values["random"]).mean()
    row = study.stored.summary.query(f"{at} and method == 'flipping' and `class` == 'all'").iloc[0]
    assert failures and (row["n_as_random"], row["mean"]) == (failures, pytest.approx(expected))
    runs = (run for run in study.tracked()[1] if run.data.params.get("method") == "flipping")
    (tracked,) = (run.data.metrics for run in runs if run.data.params["model"] == "llama.epochs-2")
    assert tracked["comprehensiveness"] == pytest.approx(expected) and f"flipping lacks {failures} of" in study.output


def test_a_sweep_is_compared_pair_by_pair(study):
    rows = study.stored.table("sweeps").query("metric == 'srg' and method == 'occlusion'")
    values = study.stored.metrics.query("metric == 'srg' and method == 'occlusion'")
    wide = values.pivot(index="example_id", columns="model", values="value")
    assert rows["value"].tolist() == ["1", "2"]
    assert rows["difference"].iloc[1] == pytest.approx((wide["llama.epochs-2"] - wide["llama.epochs-1"]).mean())


def test_the_data_frames_hold_the_texts_labels_and_scores_and_need_no_torch(study):
    rows = study.stored.explanations(model="llama.epochs-2", method="occlusion")
    data = pd.read_csv(study.folder / "data.csv").set_index("id").loc[rows["example_id"]]
    assert len(rows) == 24 and set(rows["seed"]) == {0}
    assert rows[["text", "label"]].to_numpy().tolist() == data[["text", "label"]].to_numpy().tolist()
    clf = attriflow.load_text_classifier(study.results / "runs/d/llama.epochs-2/seed-0/model/adapter", device="cpu")
    (again,) = attriflow.explain(clf, [rows["text"][0]], method="occlusion")
    np.testing.assert_allclose(rows["scores"][0], again.scores, atol=1e-3)
    with pytest.raises(AttriflowError, match="Did you mean 'occlusion'"):
        study.stored.explanations(method="oclusion")
    code = doc_example("docs/library.md", "python", "load_study").replace("results/default", "results/study")
    code = code.replace('"smollm2"', '"collapsed"').replace('"omenn"', '"occlusion"')
    subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys\nassert 'torch' not in sys.modules"], cwd=study.folder, check=True
    )


def test_a_study_that_is_not_whole_is_not_passed_off_as_one(study, tmp_path):
    copy = study.copied(tmp_path / "copy", ".snakemake", "mlruns", "artifacts").results
    with pytest.raises(AttriflowError, match="holds no finished study"):
        attriflow.load_study(copy.parent)
    (copy / "OUT_OF_DATE.txt").touch()
    with pytest.warns(AttriflowWarning, match="earlier run"):
        stored = attriflow.load_study(copy)
    job = "runs/d/{}/seed-0/explain/occlusion"
    shutil.copytree(copy / job.format("llama.epochs-1"), copy / job.format("collapsed"), dirs_exist_ok=True)
    with pytest.raises(AttriflowError, match="newer than the study's tables"):
        stored.explanations(method="occlusion")


def test_the_overview_has_the_best_in_bold_with_marks_sizes_and_a_label(study):
    text = (study.results / "tables/d--llama.epochs-2--overview.tex").read_text()
    means = study.stored.summary.query(
        "model == 'llama.epochs-2' and metric == 'comprehensiveness' and `class` == 'all'"
    )
    best = means.set_index("method")["mean"]["occlusion"]
    assert rf"\textbf{{{best:.2f}}}" in text and "$^{+}$" in text and r"$^{\dagger}$" in text and "Gain" in text
    assert "IG (steps: 2)" in text and "$n$ & 24" in text and r"\label{tab:d-llama-epochs-2}" in text
    assert r"\textbf" not in (study.results / "tables/d--collapsed--overview.tex").read_text()


def test_a_flagged_model_says_so_in_all_its_latex_and_a_method_without_values_keeps_its_row(study):
    for kind in ("overview", "examples"):
        sound, collapsed = (
            (study.results / f"tables/d--{model}--{kind}.tex").read_text() for model in ("llama.epochs-2", "collapsed")
        )
        assert "flagged as collapsed" in collapsed and "flagged as" not in sound
    assert "{flat} & -- & --" in (study.results / "tables/d--llama.epochs-2--overview.tex").read_text()


def test_with_one_seed_no_output_has_a_star_and_each_says_how_far_it_reaches(study):
    words = "these trained models only"
    for name in ("summary", "verdicts", "comparisons", "main_table", "robustness", "sweeps"):
        reach = study.stored.table(name).groupby("model")["holds_for"].agg(set).to_dict()
        assert reach.pop("collapsed", {"this model"}) == {"this model"} and set().union(*reach.values()) == {words}
    assert re.search(r"occlusion [\d.]+\+", study.output) and "*" not in study.output and words in study.output
    for page in ("report.html", "details.html"):
        text = (study.results / page).read_text()
        assert "◇" in text and "▲" not in text and words in text
    for name in ("main", "setup", "d--llama.epochs-2--overview", "d--comprehensiveness", "d--ablations"):
        text = (study.results / f"tables/{name}.tex").read_text()
        assert words in text and "^{*" not in text
    assert words not in (study.results / "tables/d--collapsed--overview.tex").read_text()
    (tags,) = (run.data.tags for run in study.tracked()[1] if run.info.run_name == "study")
    assert tags["verdict/d/llama.epochs-2/srg/occlusion"].endswith(words)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_all_the_latex_compiles_in_an_acl_column_without_an_overfull_box(study, load, tmp_path):
    (found,) = attriflow.explain(load(), [f"{NAME[:60]} see example.org/{'a1' * 15}"], method="word_length")
    files = [path.read_text() for path in sorted((study.results / "tables").iterdir())]
    compile_at_acl_width([*files, found.to_latex()], tmp_path)


def test_latex_in_another_script_names_its_engine(load):
    plain, greek = (attriflow.explain(load(), [text], method="random")[0].to_latex() for text in ("café", "καλό"))
    assert "LuaLaTeX" in greek and "LuaLaTeX" not in plain
