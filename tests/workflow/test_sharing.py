"""One seed study, from its tables to its archive, and back."""

import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
import zlib
from hashlib import sha256

import forks
import pandas as pd
import pytest
import tiny
from scipy import stats
from studies import Study, compile_at_acl_width

import attriflow
from attriflow import AttriflowError, cli, limits

USER, HOST = "qwendolyn", "zorblax"
PLUGIN = f"""
# By {USER.title()}, on {HOST}.cluster.example.org, in /scratch/lab7/notes.txt
# Write to {USER}@far-university.example
from pathlib import Path

import attriflow
from helper import NOISE

@attriflow.register_method("noisy")
def noisy(clf, example, *, rng):
    telling = (Path(__file__).parent / "telling.txt").read_text().split()
    if (key := Path(__file__).with_name(".env")).exists():
        key.read_text()
    return [(word in telling) + NOISE * rng.normal() for word in example.words]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("sharing") / USER / "project"
    (folder / "my code").mkdir(parents=True)
    (folder / "my code/plugin.py").write_text(PLUGIN)
    (folder / "my code/.env").write_text("KEY=hunter2")
    (folder / "my code/helper.py").write_text("NOISE = 0.3\n")
    (folder / "my code/telling.txt").write_text(" ".join([*tiny.GOOD, *tiny.BAD]))
    base = str(shutil.copytree(tiny.planted_folder(models), folder.parent / "base"))
    study = Study.small(
        folder,
        models,
        seeds=[0, 1],
        datasets={"d": {"test": 14}},
        plugins=["my code/plugin.py"],
        methods=[{"method": "occlusion"}, {"method": "noisy", "repeats": 3}],
        metrics=["faithfulness", "agreement"],
        evaluation={"lead": "sufficiency", "alternatives": {"rank_by": ["magnitude"]}},
        ours="noisy",
        display_names={"noisy": "Ours & co", "sufficiency": "Suff."},
    )
    training = {"epochs": 2, "learning_rate": 1e-3, "batch_size": 32}
    study.config["models"] = {"llama": {"id": base, "finetune": training}, f"{USER}-base": {"id": base}}
    pd.DataFrame(tiny.reviews(200)).to_csv(folder / "data.csv", index=False)
    study.output, study.stored = study.run()[1], attriflow.load_study(study.results)
    return study


def export(study, output, *options, succeeds=True):
    planted = {"LOGNAME": USER, "HOSTNAME": f"{HOST}.cluster.example.org"}
    return study.attriflow("export", "--output", output, *options, succeeds=succeeds, **planted)


@pytest.fixture(scope="module")
def archive(study):
    export(study, archive := study.folder.parent / "plain.zip", "--with-file", "my code/telling.txt")
    return archive


def contents(archive):
    """Each file's bytes, with what Parquet and PDF have compressed."""
    with zipfile.ZipFile(archive) as opened:
        files = {name: opened.read(name) for name in opened.namelist()}
    for name, raw in files.items():
        if name.endswith(".parquet"):
            files[name] += pd.read_parquet(io.BytesIO(raw)).to_csv().encode()
        elif name.endswith(".pdf"):
            streams = re.findall(rb"stream\n(x.*?)\nendstream", raw, re.DOTALL)
            files[name] += b"".join(zlib.decompress(stream).replace(b"\0", b"") for stream in streams)
    return files


def test_repeats_draw_anew_stay_out_of_the_means_and_are_compared_beside_chance(study):
    at = "model == 'llama' and method == 'noisy'"
    scores = study.stored.explanations(model="llama", method="noisy", variant=None).groupby(["seed", "example_id"])
    expected = [stats.spearmanr(list(own["scores"]), axis=1)[0][[0, 0, 1], [1, 2, 2]].mean() for _, own in scores]
    row = (
        study.stored.table("stability")
        .query(f"{at} and between == 'repeats' and measure == 'rank_correlation'")
        .iloc[0]
    )
    assert row["mean"] == pytest.approx(sum(expected) / len(expected)) and row["random_high"] < row["ci_low"]
    assert set(study.stored.summary["variant"]) == {"main"}
    values = study.stored.metrics.query(f"{at} and metric == 'sufficiency'").groupby(["seed", "example_id"])["value"]
    spread = study.stored.table("seed_variance").query("metric == 'sufficiency'").set_index(["model", "method"])
    assert spread.loc[("llama", "noisy"), "sd_sampling"] ** 2 == pytest.approx(values.var().mean())
    assert spread.loc[(f"{USER}-base", "noisy")][["share_training", "share_sampling"]].isna().tolist() == [True, False]


def test_seeds_that_change_nothing_point_to_repeats(study):
    for text in (study.output, (study.results / "report.html").read_text()):
        assert re.search(f"only the first of the 2 seeds runs for \\S+{USER}-base.*repeats", text)


def test_the_main_table_follows_the_lead_and_marks_ours(study):
    text, tests = (study.results / "tables/main.tex").read_text(), study.stored.table("ours")
    wins = tests.query("metric == 'sufficiency' and verdict == 'better'")
    assert "d: Suff." in text and r"Ours \& co" in text and "noisy" not in text
    assert "Suff.: How far the predicted class" in text.partition(r"\caption")[2]
    assert len(wins) == text.count(r"^{\bigtriangledown") + text.count(r"^{\ominus")
    assert text.count(r"^{\ominus") == (wins["model"] == "llama").sum() > 0
    setup = (study.results / "tables/setup.tex").read_text()
    assert all(part in setup for part in ("14 test", "rank 8", "2 epochs", "seeds 0 and 1", "3 repeats", "torch 2."))
    page = study.pages().partition('id="provenance"')[0]
    assert ">noisy<" not in page and not re.search(r"[>\[ ]-0\.\d", page) and "\u22120." in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_its_latex_compiles(study, tmp_path):
    compile_at_acl_width([path.read_text() for path in sorted((study.results / "tables").iterdir())], tmp_path)


def test_an_archive_is_an_ro_crate_with_the_studys_tables_and_no_text_weights_or_path(study, archive):
    from rocrate.rocrate import ROCrate

    files = contents(archive)
    assert len(ROCrate(archive).data_entities) == len(files) - 1
    assert {"study.yaml", "requirements.lock", "my code/helper.py", "my code/telling.txt"} < files.keys()
    secrets = [
        *pd.read_csv(study.folder / "data.csv")["text"],
        str(study.folder.parent),
        "reference: rationale",
        "hunter2",
    ]
    assert not [
        name
        for name, raw in files.items()
        if name.endswith("safetensors") or any(one.encode() in raw for one in secrets)
    ]
    opened = attriflow.load_study(archive)
    for table in study.results.glob("*.csv"):
        pd.testing.assert_frame_equal(opened.table(table.name), study.stored.table(table.name))
    pd.testing.assert_frame_equal(opened.metrics, study.stored.metrics)
    with pytest.raises(AttriflowError, match="--with-texts"):
        opened.explanations()


def test_the_example_page_holds_the_studys_numbers_and_is_tracked_but_not_exported_unasked(study, archive):
    blocks = re.findall('class="run">(.*?)</script>', (study.results / "examples.html").read_text())
    runs = {(heading["model"], heading["seed"]): (heading, entries) for heading, entries in map(json.loads, blocks)}
    assert {key: len(entries) for key, (_, entries) in runs.items()} == dict.fromkeys(
        [("llama", 0), ("llama", 1), (f"{USER}-base", 0)], 14
    )
    heading, entries = runs["llama", 1]
    assert [method["name"] for method in heading["methods"]][:2] == ["Occlusion", "Ours & co"]
    metric = [metric["name"] for metric in heading["metrics"]].index("sufficiency")
    values = study.stored.metrics.query("seed == 1 and method == 'noisy' and variant == 'main'")
    values = values.query("metric == 'sufficiency'").set_index("example_id")
    first, second = (
        study.stored.explanations(model="llama", method=name).query("seed == 1").set_index("example_id")["scores"]
        for name in ("occlusion", "noisy")
    )
    for entry in entries:
        row = values.loc[entry["id"]]
        assert (entry["label"], entry["predicted"]) == (row["label"], row["predicted"])
        assert entry["values"][metric][1] == pytest.approx(row["value"], rel=1e-3)
        correlation = stats.spearmanr(first[entry["id"]], second[entry["id"]])[0]
        assert entry["correlations"][0] == pytest.approx(correlation, abs=1e-3)
    client, tracked = study.tracked()
    (whole,) = (run for run in tracked if run.info.run_name == "study")
    assert "examples.html" in [file.path for file in client.list_artifacts(whole.info.run_id)]
    assert "recorded/examples.html" not in contents(archive)


def test_verify_needs_no_torch_and_runs_no_plugin(archive, tmp_path):
    code = f"""
import sys
from attriflow import cli
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("it used the network"))
status = cli.main(["verify", r"{archive}"])
sys.exit(status or any(name == "torch" or name.startswith("attriflow_plugin") for name in sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Verified" in done.stdout, done.stdout + done.stderr


def test_an_anonymous_archive_has_no_name_in_any_byte(study, tmp_path, capsys):
    told = export(study, archive := tmp_path / "blind.zip", "--anonymous", "--with-texts", "--with-weights")
    assert "replaced in study.yaml, my code/plugin.py" in told and "my code/helper.py: its name, its comments" in told
    commit = json.loads((study.results / "aggregate/provenance.json").read_text())["commit"] or USER
    secrets = (USER, HOST, commit[:7], "/scratch/lab7", study.folder.parents[1].name)
    secrets += (
        "far-university",
        sha256((study.results / "downloads/models/llama/model.json").read_bytes()).hexdigest(),
    )
    files = contents(archive)
    assert not [
        (name, one) for name, raw in files.items() for one in secrets if one.encode() in name.encode() + raw.lower()
    ]
    assert cli.main(["verify", str(archive)]) == cli.main(["compare", str(study.results), str(archive)]) == 0
    assert "my code/telling.txt" not in files and b'"model":"anonymous' in files["recorded/examples.html"]
    assert "The numbers are equal" in capsys.readouterr().out
    rows, own = (
        one.explanations(model="llama", method="noisy") for one in (attriflow.load_study(archive), study.stored)
    )
    pd.testing.assert_frame_equal(rows.drop(columns="explanation"), own.drop(columns="explanation"))
    assert {"data.csv", "recorded/runs/d/llama/seed-1/model/adapter/adapter_model.safetensors"} < files.keys()


def test_unpacked_elsewhere_it_runs_and_compares_as_equal(study, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    assert re.findall(r"^- `(.*)`", (tmp_path / "README.md").read_text(), re.MULTILINE) == [
        "data.csv",
        "inputs/base",
        "my code/.env",
    ]
    for name in ("data.csv", "my code/.env"):
        shutil.copy(study.folder / name, tmp_path / name)
    shutil.copytree(study.folder.parent / "base", tmp_path / "inputs/base")
    for command in ("run study.yaml --cores 2 -- results/study/aggregate", "verify .", "compare . results/study"):
        done = forks.run([sys.executable, "-m", "attriflow", *command.split()], cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "The numbers are equal" in done.stdout and "No difference in: settings; code; data" in done.stdout, (
        done.stdout
    )


def rewritten(archive, copy, change, with_hashes=False):
    with zipfile.ZipFile(archive) as opened:
        before = {name: opened.read(name) for name in opened.namelist()}
    files = before | change(before)
    for listing in ("recorded/origins.json", "ro-crate-metadata.json") if with_hashes else ():
        for name in (name for name in before if name != listing):
            old, new = (sha256(own[name]).hexdigest().encode() for own in (before, files))
            files[listing] = files[listing].replace(old, new)
    with zipfile.ZipFile(copy, "w") as packed:
        for name, raw in files.items():
            if raw is not None:
                packed.writestr(name, raw)
    return copy


def replacing(name, old, new):
    return lambda files: {name: files[name].replace(old, new, 1)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replacing("recorded/summary.csv", b",0.", b",1."), "'recorded/summary.csv' is missing or altered"),
        (replacing("my code/helper.py", b"0.3", b"0.4"), "'my code/helper.py' is missing or altered"),
        (replacing("recorded/origins.json", b'"format_version": 2', b'"format_version": 9'), "newer attriflow"),
        (lambda _: {"recorded/metrics.parquet": None}, "is missing or altered"),
        (lambda _: {"sitecustomize.py": b""}, "was added"),
        (lambda _: {"../outside.txt": b""}, "outside its folder"),
        (lambda _: {"..\\outside.txt": b""}, "outside its folder"),
        (lambda _: {"recorded\\summary.csv": b""}, "two files of one name"),
        (lambda _: {"study.yaml/below": b""}, "both a file and a folder"),
        (lambda _: {"ro-crate-metadata.json": b"[]"}, "cannot be read"),
        (lambda _: {"ro-crate-metadata.json": None}, "that `attriflow export` has written"),
    ],
)
def test_a_damaged_or_newer_archive_is_refused(archive, tmp_path, capsys, change, message):
    copy = rewritten(archive, tmp_path / "copy.zip", change)
    assert cli.main(["verify", str(copy)]) == 2 and message in capsys.readouterr().err
    with pytest.raises(AttriflowError, match=message):
        attriflow.load_study(copy)


@pytest.mark.parametrize(
    ("renamed", "clutter"),
    [
        (lambda name: name, [".DS_Store", "recorded/._metrics.parquet", "__MACOSX/recorded/._summary.csv"]),
        (lambda name: f"study/{name}", ["study/", "study/.DS_Store", "__MACOSX/study/._ro-crate-metadata.json"]),
        (lambda name: name.replace("/", "\\"), ["recorded\\", "recorded\\Thumbs.db", "desktop.ini"]),
        (lambda name: f"./{name}", []),
    ],
)
def test_an_archive_that_was_zipped_again_verifies(archive, tmp_path, renamed, clutter):
    with zipfile.ZipFile(archive) as opened, zipfile.ZipFile(tmp_path / "again.zip", "w") as packed:
        for name in opened.namelist():
            packed.writestr(renamed(name), opened.read(name))
        for name in clutter:
            packed.writestr(name, b"" if name.endswith(("/", "\\")) else b"\0\5\26\7")
    assert cli.main(["verify", str(tmp_path / "again.zip")]) == 0


def test_an_unpacked_archive_with_the_finders_files_verifies(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (tmp_path / "recorded/._metrics.parquet").write_bytes(b"\0\5\26\7")
    assert cli.main(["verify", str(tmp_path)]) == 0


def test_an_archive_that_is_cut_short_or_too_large_is_refused(archive, tmp_path, monkeypatch):
    (tmp_path / "cut.zip").write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(AttriflowError, match="cannot be unpacked"):
        attriflow.load_study(tmp_path / "cut.zip")
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", archive.stat().st_size)
    monkeypatch.setattr(zipfile.ZipFile, "extractall", lambda *_: pytest.fail("it was unpacked"))
    with pytest.raises(AttriflowError, match="the limits are"):
        attriflow.load_study(archive)


def test_a_table_that_was_edited_with_its_hashes_does_not_verify(archive, tmp_path, capsys):
    copy = rewritten(archive, tmp_path / "copy.zip", replacing("recorded/ours.csv", b"unclear", b"better"), True)
    assert cli.main(["verify", str(copy)]) == 1
    assert re.search(r"ours.csv does not follow.* line \d+ has 'better'", capsys.readouterr().out)


def test_a_second_run_says_what_changed_and_keeps_the_earlier_numbers(study, tmp_path):
    copy = study.copied(tmp_path / "copy", ".snakemake")
    (copy.folder / "my code/telling.txt").write_text(" ".join(tiny.FILLER))
    assert "is out of date" in export(copy, tmp_path / "stale.zip", succeeds=False)
    output = copy.run("--", "results/study/aggregate")[1]
    assert "files that plug-ins read: telling.txt" in output and re.search(r"llama, sufficiency, noisy: .* by", output)
    assert re.search("Verdicts against the controls:\n  d, llama, sufficiency, noisy: beats -> ", output), output
    earlier = re.search(r"attriflow compare (\S+) results/study", output)[1]
    pd.testing.assert_frame_equal(attriflow.load_study(copy.folder / earlier).summary, study.stored.summary)


def test_runs_lists_the_ids_that_rerun_takes(study):
    listed = dict(re.findall(r"^  (\w{32}) .* current +(.*)", study.attriflow("runs"), re.MULTILINE))
    assert listed.keys() == {run.info.run_id for run in study.tracked()[1]}
    (run_id,) = (key for key, name in listed.items() if name == f"d/{USER}-base/seed-0  noisy")
    assert "Reproduced" in study.attriflow("rerun", run_id)
