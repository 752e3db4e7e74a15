"""An archive that commit 43db027 exported. Its statistics corrected each table by itself, and had no clusters."""

import hashlib
import zipfile
from pathlib import Path

import pandas as pd

import attriflow
from attriflow import cli

ARCHIVE = Path(__file__).with_name("archive-43db027.zip")


def test_it_opens_with_its_values_and_its_own_verdicts():
    stored = attriflow.load_study(ARCHIVE)
    with zipfile.ZipFile(ARCHIVE) as opened:
        assert stored.table("verdicts")["verdict"].equals(pd.read_csv(opened.open("recorded/verdicts.csv"))["verdict"])
    assert stored.metrics["example_id"].nunique() == 16 and set(stored.summary["model"]) == {"plain", "tuned"}


def test_verify_checks_its_means_and_names_the_verdicts_that_would_change(capsys):
    assert cli.main(["verify", str(ARCHIVE)]) == 0
    output = capsys.readouterr().out
    assert "All its means follow" in output and "wins on tuned would get no star" in output
    assert "d, plain, comprehensiveness, faint (against the controls): beats -> unclear" in output
    assert "occlusion (against the controls)" not in output


def test_a_mean_that_was_edited_with_its_hashes_does_not_verify(tmp_path, capsys):
    with zipfile.ZipFile(ARCHIVE) as opened:
        opened.extractall(tmp_path)
    summary = pd.read_csv(tmp_path / "recorded/summary.csv")
    summary.loc[3, "mean"] += 0.01
    replace_with_hashes(tmp_path, "recorded/summary.csv", summary.to_csv(index=False).encode())
    assert cli.main(["verify", str(tmp_path)]) == 1
    assert "summary.csv does not follow from the values: line 5" in capsys.readouterr().out


def replace_with_hashes(folder, name, content):
    """Replace a file, and its hash in each file that lists it."""
    old, new = (hashlib.sha256(raw).hexdigest().encode() for raw in ((folder / name).read_bytes(), content))
    (folder / name).write_bytes(content)
    for listing in ("recorded/origins.json", "ro-crate-metadata.json"):
        if old in (raw := (folder / listing).read_bytes()):
            replace_with_hashes(folder, listing, raw.replace(old, new))
