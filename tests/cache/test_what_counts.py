"""Which edits of code and files count as a change."""

import os
import py_compile
import subprocess

import pytest
from studies import ROOT, Study

from attriflow import AttriflowError, limits
from attriflow.cache import code_hashes, file_hashes
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import Provenance
from attriflow.cache.python_source import summarise_source
from attriflow.cache.reads.plugin_files import changed_file, noting_reads
from attriflow.cache.upgrade import matches_as_hashed_before
from attriflow.plugins import load_plugin
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

BY_PATH = """
import importlib.util, pathlib

spec = importlib.util.spec_from_file_location("anything", "lib/helper.py")
helper = importlib.util.module_from_spec(spec)
spec.loader.exec_module(helper)
pathlib.Path("seen.log").write_text(str(helper.VALUE))
pathlib.Path("seen.log").read_text()
try:
    open("optional.json")
except FileNotFoundError:
    pass
"""
ORDERED = """
import attriflow

@attriflow.register_method("in_order")
def in_order(clf, example, *, rng, weights=None, scale=1):
    return rng.random(len(example.words))
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("def f():\n    return 1", '"""Doc."""\ndef f():  # why\n    """Doc."""\n\n    return (1)', True),
        ("x = 'a'", 'x = "a"\r\n', True),
        ("x = '# a'", "x = '# b'", False),
        ('f(\n"""a"""\n)', 'f(\n"""b"""\n)', False),
        *[("x = 0", f"x = {other}", False) for other in ("False", "0.0", "None", "''", "[]", "()")],
        ("x = {**a, b: c}", "x = {a: b, **c}", False),
        ("if a:\n    b\n    c", "if a:\n    b\nc", False),
    ],
)
def test_only_what_code_means_counts(first, second, is_same):
    assert (summarise_source(first.encode()).digest == summarise_source(second.encode()).digest) == is_same


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_every_file_that_ships_has_a_hash():
    shipped = subprocess.check_output(["git", "ls-files"], cwd=code_hashes.PACKAGE, text=True).split()
    assert [name for name in shipped if not code_hashes.package_file_hash(name)] == ["py.typed"]


def test_a_helper_loaded_by_its_path_is_noted_and_its_stale_bytecode_never_runs(tmp_path):
    (tmp_path / "lib").mkdir()
    (helper := tmp_path / "lib/helper.py").write_text("VALUE = 1")
    (tmp_path / "plugin.py").write_text(BY_PATH)
    py_compile.compile(helper)
    before = helper.stat()
    helper.write_text("VALUE = 2")
    os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    with noting_reads(tmp_path / "results") as read_so_far:
        load_plugin(tmp_path / "plugin.py")
    opened = read_so_far()
    assert (tmp_path / "seen.log").read_text() == "2" and set(opened) == {"./lib/helper.py", "./optional.json"}
    helper.write_text("VALUE = 2  # for now")
    assert changed_file(opened) is None
    (tmp_path / "optional.json").touch()
    assert "optional.json" in changed_file(opened)
    helper.write_text("VALUE = 3")
    assert "helper.py" in changed_file(opened)


def test_a_file_that_a_plugin_maps_into_memory_counts_as_read(tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"old")
    (tmp_path / "plugin.py").write_text(
        "import numpy, tempfile\nnumpy.memmap('weights.bin')\ntempfile.mkstemp(dir='.')"
    )
    with noting_reads(tmp_path / "results") as read_so_far:
        load_plugin(tmp_path / "plugin.py")
    opened = read_so_far()
    assert set(opened) == {"./weights.bin"} and changed_file(opened) is None
    (tmp_path / "weights.bin").write_bytes(b"new")
    assert "weights.bin" in changed_file(opened)


def test_a_plugin_that_exits_is_named(tmp_path):
    (tmp_path / "plugin.py").write_text("import sys\nsys.exit('no lexicon')")
    with pytest.raises(AttriflowError, match=r"plugin.py, line 2: SystemExit: no lexicon"):
        load_plugin(tmp_path / "plugin.py")


def test_the_order_of_a_plugins_mapping_counts_and_that_of_its_options_does_not(tmp_path, models):
    (tmp_path / "ordered.py").write_text(ORDERED)

    def spec(**options):
        study = Study.small(
            tmp_path, models, plugins=["ordered.py"], methods=[{"method": "in_order", "options": options}]
        )
        study.command()
        return build_plan(load_config(tmp_path / "study.yaml")).select("explain", method="in_order")[0].settings.spec()

    assert spec(weights={"a": 1, "b": 2}, scale=2) == spec(scale=2, weights={"a": 1, "b": 2})
    assert spec(weights={"a": 1, "b": 2}) != spec(weights={"b": 2, "a": 1})


def test_a_folder_hashed_with_its_readme_still_matches_until_its_weights_change(tmp_path):
    (folder := tmp_path / "model").mkdir()
    files = [folder / "README.md", folder / "model.safetensors"]
    for file in files:
        file.write_text("old")
    record = Provenance.model_construct(format_version=2, spec={"id": file_hashes.hash_files(folder, files)})

    def matches():
        hashes = FileHashes(tmp_path / "results/study")
        return matches_as_hashed_before(record, {"id": hashes.of_content(str(folder))}, hashes)

    assert matches()
    files[1].write_text("new")
    assert not matches()


def test_a_data_file_beyond_the_limit_is_refused_before_it_is_hashed(tmp_path, models, monkeypatch):
    Study.small(tmp_path, models).command()
    os.truncate(tmp_path / "data.csv", limits.FILE_BYTES + 1)
    monkeypatch.setattr(
        file_hashes, "hash_files", lambda top, files: pytest.fail("hashed") if top.is_file() else "model"
    )
    with pytest.raises(AttriflowError, match=r"data.csv holds .* and the limit is"):
        build_plan(load_config(tmp_path / "study.yaml"))


@pytest.mark.parametrize(
    "code",
    [
        "import os\nos.path.exists('lists/new.txt')",
        "import pathlib\npathlib.Path('lists/new.txt').is_file()",
        "import glob\nglob.glob('lists/*.txt')",
        "import pathlib\nlist(pathlib.Path('lists').iterdir())",
    ],
)
def test_a_file_that_a_plugin_would_have_found_counts_when_it_appears(tmp_path, code):
    (tmp_path / "lists").mkdir()
    (tmp_path / "beside.py").touch()
    (tmp_path / "plugin.py").write_text(f"import beside\n{code}")
    with noting_reads(tmp_path / "results") as read_so_far:
        load_plugin(tmp_path / "plugin.py")
    opened = read_so_far()
    for harmless in ("lists/README.md", "lists/.new.txt.swp", "other.txt"):
        (tmp_path / harmless).touch()
    assert changed_file(opened) is None and os.stat in os.supports_fd
    (tmp_path / "lists/new.txt").touch()
    assert "lists" in changed_file(opened)
