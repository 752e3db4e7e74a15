"""A study judges stored scores as it does the method that made them, and follows their files by content."""

import json
import zipfile

import pytest
from studies import Study

import attriflow

RUN = "runs/d/llama/seed-0"
FILES = {"words": "scores/{dataset}-{model}-{seed}.jsonl", "tokens": "tokens.jsonl"}


@pytest.fixture(scope="module")
def study(tmp_path_factory, models, load):
    """A finished study with OMENN, and with OMENN's scores from the library, stored by word and by token."""
    methods = ["omenn", *({"method": "stored", "name": key, "options": {"path": path}} for key, path in FILES.items())]
    changes = {"models": {"llama": {"finetune": None}}, "metrics": ["faithfulness", "randomisation"]}
    study = Study.self_contained(tmp_path_factory.mktemp("stored") / "project", models, methods=methods, **changes)
    texts = {f"r{number}": text for number, text in enumerate(["the phone was unbelievably great", "poor, café"] * 2)}
    rows = [f'{key},"{text} {key}",{"positive" if "great" in text else "negative"}' for key, text in texts.items()]
    (study.folder / "data.csv").write_text("\n".join(["id,text,label", *rows]))
    study.config["datasets"]["d"] |= {"test": 4, "columns": {}}
    (study.folder / "scores").mkdir()
    assert "'methods.words.options.path' names" in study.attriflow("run", "study.yaml", succeeds=False)
    assert not (study.results / "data").exists(), "no job has started"
    for key, path in FILES.items():
        inputs = [f"{text} {example_id}" for example_id, text in texts.items()]
        explanations = attriflow.explain(load(), inputs, unit="word" if key == "words" else "token")
        records = [
            {"id": example_id, "target": explanation.target_label, "scores": explanation.scores.tolist()}
            | {key: explanation.words}
            for example_id, explanation in zip(texts, explanations, strict=True)
        ]
        file = study.folder / path.format(dataset="d", model="llama", seed=0)
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
    study.run()
    return study


def test_a_methods_stored_scores_get_its_values_but_no_time_and_no_randomisation(study):
    metrics = attriflow.load_study(study.results).metrics.astype({"method": str, "metric": str})
    values = metrics.pivot(index=["metric", "example_id"], columns="method", values="value")
    undefined = ["seconds", "randomisation", "randomisation_size"]
    judged = values.drop([*undefined, "completeness_error", "relative_completeness_error"])
    for name in FILES:
        assert judged[name].tolist() == pytest.approx(judged["omenn"].tolist(), abs=1e-5, nan_ok=True)
        assert values.loc[undefined, name].isna().all() and values.loc[undefined, "omenn"].notna().all()
    assert "were made elsewhere" in study.pages()


def test_only_an_edit_to_the_file_reruns_its_method(study, tmp_path):
    moved = study.copied(tmp_path / "elsewhere")
    assert moved.waiting() <= {"tracking"}
    with (moved.folder / "scores/d-llama-0.jsonl").open("a") as stream:
        stream.write("\n")
    of_words = {f"{RUN}/evaluate/{metric}/plugin-words/0" for metric in ("faithfulness", "randomisation")}
    assert moved.waiting() == {f"{RUN}/explain/words/0", *of_words, "aggregate", "report", "tracking"}
    assert "words: its stored scores for d, llama and seed 0 have other content" in moved.run()[1]


def test_an_archive_has_the_scores_only_with_the_texts(study, tmp_path):
    study = study.copied(tmp_path / "project")
    (study.folder / "scores").rename(tmp_path / "scores")
    study.config["methods"][1]["options"]["path"] = f"../{FILES['words']}"
    for options, has_scores in ((["--anonymous"], False), (["--with-texts"], True)):
        study.attriflow("export", "study.yaml", "--output", "a.zip", *options)
        with zipfile.ZipFile(study.folder / "a.zip") as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        config = next(content.decode() for name, content in files.items() if name.endswith("study.yaml"))
        assert "./inputs/scores-1/{dataset}-{model}-{seed}.jsonl" in config and "./tokens.jsonl" in config
        assert any(name.endswith("inputs/scores-1/d-llama-0.jsonl") for name in files) == has_scores
        assert not any(str(tmp_path.parent).encode() in content for content in files.values())


def test_one_file_for_several_models_gets_a_warning(study, tmp_path):
    study = study.copied(tmp_path / "project")
    study.config["models"]["other"] = dict(study.config["models"]["llama"])
    output = study.attriflow("check", "study.yaml", succeeds=False)
    assert "'tokens' reads the same scores" in output and "'words' reads" not in output
    assert "d-other-0.jsonl, which does not exist" in output
