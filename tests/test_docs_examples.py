"""Every Python example in the README and the docs runs on tiny models, and every YAML example is a valid config.

The examples are found by their code fences, so a new one is covered without a change here. Only a Hub model that no
example has named before needs a line in `stand_ins`.
"""

import ast
import re
import tarfile
import textwrap
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest
import tiny
import yaml

import attriflow
from attriflow.data.config import Dataset
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.models.config import Model
from attriflow.run.slurm.settings import Cluster
from attriflow.settings import validate
from attriflow.study.config.loading import load_config
from attriflow.study.config.study import Study
from attriflow.study.config.yamlfile import read_yaml

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """The page's code blocks in this language, also those within a list, by the line of their opening fence."""
    text = (ROOT / page).read_text(encoding="utf-8")
    fenced = re.finditer(rf"^ *```(?:{language})\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return {text.count("\n", 0, block.start()) + 1: textwrap.dedent(block[1]) for block in fenced}


PYTHON = {page: examples for page in PAGES if (examples := blocks(page, "python|py"))}
del PYTHON["docs/tracking.md"]  # It needs a study's store, and workflow/test_mlflow_store.py runs it.
YAML = {f"{page}:{line}": text for page in PAGES for line, text in blocks(page, "yaml|yml").items()}
PLUGINS = "\n".join(code for examples in PYTHON.values() for code in examples.values() if "@attriflow.register" in code)


@pytest.fixture(autouse=True)
def no_plugins_left_registered(monkeypatch):
    for registry in (METHODS, METRICS):
        monkeypatch.setattr(registry, "_entries", {entry.name: entry for entry in registry.built_in})


@pytest.fixture(scope="module")
def stand_ins(models, tmp_path_factory):
    """For each name in the examples that would need a download or a finished study, what the test puts in its place."""
    folder = tmp_path_factory.mktemp("stand-ins")
    decoder = tiny.text_model("llama", max_position_embeddings=512)
    encoder_decoder = tiny.network("ForSeq2SeqLM", "bart")
    with tarfile.open(ROOT / "tests/workflow/format-2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return {
        "HuggingFaceTB/SmolLM2-135M-Instruct": tiny.saved(folder / "decoder", decoder, tiny.family_tokenizer("llama")),
        "google/flan-t5-small": tiny.saved(folder / "seq2seq", encoder_decoder, tiny.pair_tokenizer(False)),
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": tiny.text_folder(models, "distilbert"),
        "distilbert/distilbert-base-cased-distilled-squad": tiny.task_folder(models, "answer"),
        "sentence-transformers/all-MiniLM-L6-v2": tiny.task_folder(models, "similarity"),
        "timm/resnet50.a1_in1k": tiny.image_folder(models, "resnet"),
        "results/default": folder / "project/results/study",
        "results/study": folder / "project/results/study",
        "smollm2": "llama",  # The model's name in that stored study.
    }


def with_stand_ins(code, stand_ins):
    for name, stand_in in stand_ins.items():
        code = code.replace(f'"{name}"', repr(str(stand_in)))
    return code


@pytest.fixture(scope="module")
def run_page(stand_ins, tmp_path_factory):
    """Run a page's examples in order, as a reader would in one notebook, and return the variables that they set."""

    @cache
    def run(page):
        variables = {}
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("reader"))
            tiny.picture(0).save("photo.jpg")
            for line, code in PYTHON[page].items():
                # The stored study lacks the tutorial's method. tests/workflow/test_tutorial.py runs the real one.
                code = with_stand_ins(code, stand_ins).replace('method="gradient_size"', 'method="omenn"')
                if re.search(r"^import (shap|inseq)$", code, re.MULTILINE):  # These need an environment of their own.
                    compile(code, page, "exec")
                elif code.rstrip().endswith(":"):  # A signature that is shown alone can only be checked for its syntax.
                    compile(f"{code.rstrip()} ...", page, "exec")
                else:  # The blank lines make a traceback point at the page's own line.
                    exec(compile("\n" * line + code, ROOT / page, "exec"), variables)
        return variables

    return run


def test_the_examples_are_found():
    assert "README.md" in PYTHON and YAML and PLUGINS


@pytest.mark.parametrize("page", PYTHON)
def test_a_pages_python_examples_run(run_page, page):
    run_page(page)


def test_the_library_examples_score_each_word_and_add_up(run_page):
    variables = run_page("docs/library.md")
    assert len(variables["explanation"].words) == len(variables["explanation"].scores)
    assert abs(variables["decomposition"].residual).max() < 1e-3
    assert not variables["rows"].empty


def test_the_generation_example_splits_its_response(run_page):
    variables = run_page("docs/generation.md")
    first, second = variables["cited"].parts
    assert first.words == variables["passages"]
    assert first.output + second.output == pytest.approx(variables["cited"].output)


def test_the_plugins_give_numbers(load, models):
    """Running a plug-in's example only defines its function, so each function is also called here."""
    exec(PLUGINS, {})
    methods, metrics = METHODS.loaded_plugins(), METRICS.loaded_plugins()
    cases = {
        "text": (load(), tiny.TEXTS[0]),
        "image": (attriflow.load_image_classifier(tiny.image_folder(models, "resnet")), tiny.picture(0)),
    }
    examples = {}

    @attriflow.register_method("keeps_its_example", inputs=list(cases))
    def keeps_its_example(clf, example, *, rng):
        examples[clf] = example
        return rng.random(example.shape)

    assert methods and metrics
    for method in methods:
        for clf, given in map(cases.get, method.inputs):
            (explanation,) = attriflow.explain(clf, [given], method=method.name)
            assert np.ptp(explanation.scores) > 0, method.name
    for metric in metrics:
        for clf, given in map(cases.get, metric.inputs):
            (explanation,) = attriflow.explain(clf, [given], method="keeps_its_example")
            value = metric.plugin(clf, examples[clf], explanation, rng=np.random.default_rng(0))
            assert np.isfinite(float(value)), metric.name


def completed(example):
    """A whole config around an example that holds some keys of a study, of a data set or of a model."""
    if {"datasets", "models"} <= example.keys():
        return example
    dataset = {"path": "data.csv", "labels": tiny.LABELS, "columns": {"rationale": "why"}}
    for reference in example.get("references", {}).values():
        if isinstance(reference.get("columns"), dict):  # Its keys are fields, which the data set must have.
            dataset = {"path": "data.csv", "labels": tiny.LABELS, "fields": list(reference["columns"])}
    model = {"id": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    study = {
        "datasets": {"mine": dataset},
        "models": {"smollm2": model},
        "plugins": ["plugins.py"],
        # All of them, since a key such as `ours` may name a method that the example does not list.
        "methods": [
            *re.findall(r'register_method\(\s*"(\w+)"', PLUGINS),
            *(entry.name for entry in METHODS.built_in if not entry.made_elsewhere),
        ],
    }
    for section, settings in ((study, Study), (dataset, Dataset), (model, Model)):
        if example.keys() <= settings.model_fields.keys():
            section.update(example)
            return study
    pytest.fail(f"No section of a config has all of the keys {list(example)}.")


@pytest.mark.parametrize("place", YAML)
def test_a_yaml_example_is_valid(place, tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text(YAML[place], encoding="utf-8")
    example = read_yaml(path)
    if example.keys() <= Cluster.model_fields.keys():
        validate(Cluster, example, place)
        return
    config = completed(example)
    for plugin in config.get("plugins", []):
        (tmp_path / plugin).write_text(PLUGINS, encoding="utf-8")
    if config is not example:
        path.write_text(yaml.safe_dump(config), encoding="utf-8")
    study = load_config(path)
    if any(dataset.inputs == "text" for dataset in study.datasets.values()):
        assert "word_length" in [choice.method for choice in study.methods], "the controls are added"


def test_the_notebook_goes_from_a_model_to_a_judged_comparison(stand_ins):
    """Its cells run in order, and the value of a cell's last line is rendered, as a notebook would."""
    notebook = nbformat.read(ROOT / "docs/compare-methods.ipynb", as_version=4)
    nbformat.validate(notebook)
    variables, shown = {}, []
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        assert not cell.outputs, "stored outputs would go stale"
        *statements, last = ast.parse(with_stand_ins(cell.source, stand_ins)).body
        exec(ast.unparse(statements), variables)
        if isinstance(last, ast.Expr):
            shown.append(eval(ast.unparse(last), variables)._repr_html_())
        else:
            exec(ast.unparse(last), variables)
    assert len(shown) == 4 and "By comprehensiveness" in shown[1]
    assert set(variables["result"].verdicts["method"]) == {"omenn", "layer_ig", "ablation", "word_alone"}
