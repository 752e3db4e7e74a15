"""The mapping that Snakemake gives the workflow is traced back to its files, which attriflow reads itself."""

import pytest
import yaml

from attriflow.errors import AttriflowError
from attriflow.run.study_source import StudySource, find_source, refuse_misspelt_keys, users_keys

STUDY = """
datasets: {d: {path: data.csv, labels: [no, 007], test: 5}}
models: {m: {id: a/b}, other: {id: a/c}}
seeds: [3]
"""
TWO_SECTIONS = (
    "samples: 2\nfirst:" + STUDY.replace("\n", "\n  ") + "\nsecond:" + STUDY.replace("\n", "\n  ") + "threads: 2"
)


def written(tmp_path, text):
    """A config file with this text, and its content as Snakemake reads it."""
    file = tmp_path / "config" / "reviews.yaml"
    file.parent.mkdir()
    file.write_text(text)
    return file, yaml.safe_load(text)


@pytest.mark.parametrize(("text", "section"), [(STUDY + "samples: 2", None), (TWO_SECTIONS, "second")])
def test_labels_and_paths_are_those_of_the_file_and_the_snakefiles_changes_count(tmp_path, text, section):
    file, content = written(tmp_path, text)
    given = (content[section] if section else content) | {"seeds": [4]}
    source = find_source(given, {file: content}, allows_users_keys=True)
    study = source.load()
    assert (study.name, study.seeds, study.threads) == ("reviews", [4], 2 if section else 1)
    assert (study.datasets["d"].labels, study.datasets["d"].path) == (["no", "007"], str(file.parent / "data.csv"))
    file.write_text(text.replace("test: 5", "test: 9"))
    assert source.load().datasets["d"].test == 9


def test_what_the_snakefile_has_removed_stays_out(tmp_path):
    file, content = written(tmp_path, STUDY.replace("no, 007", "a, b"))
    given = content | {"models": {"m": content["models"]["m"]}}
    assert list(find_source(given, {file: content}, allows_users_keys=True).load().models) == ["m"]


def test_a_study_file_takes_overrides_and_ignores_the_users_config(tmp_path):
    file, _ = written(tmp_path, STUDY)
    users_config = {"study_file": str(file), "samples": 2}
    source = find_source(users_config | {"seeds": [4]}, {tmp_path / "mine.yaml": users_config}, allows_users_keys=True)
    assert source == StudySource([file], {"seeds": [4]})


def test_with_no_workflow_of_the_users_every_unknown_key_is_refused(tmp_path):
    file, content = written(tmp_path, STUDY + "samples: 2")
    with pytest.raises(AttriflowError, match=r"reviews\.yaml: unknown key 'samples'"):
        find_source(content, {file: content}, allows_users_keys=False).load()


def test_usual_keys_of_other_workflows_are_the_users():
    keys = "samples outdir plots threshold my_metrics paper pathvars params figures resources data".split()
    assert users_keys(dict.fromkeys([*keys, "seeds"])) == keys


@pytest.mark.parametrize("key", ["seed", "Seeds", "nmae", "dataset", "metrcis", "evaluations", "plugin", "our"])
def test_a_misspelt_key_is_not(key):
    with pytest.raises(AttriflowError, match=f"unknown key '{key}'. Did you mean"):
        refuse_misspelt_keys({key: 1})
