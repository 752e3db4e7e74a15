"""The environment variables that a plug-in reads, and the files that it hands to other programs."""

import os

import pytest

from attriflow.cache.reads.plugin_files import changed_file, noting_reads
from attriflow.cache.reads.variables import AT_LAUNCH, changed_variable, note_launch, noting_variables
from attriflow.plugins import load_plugin
from attriflow.secret_names import is_secret


@pytest.fixture
def run_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(AT_LAUNCH, "")  # So that it is taken out again afterwards.
    monkeypatch.delenv(AT_LAUNCH)

    def run(code):
        (tmp_path / "plugin.py").write_text(f"import os, shutil, subprocess\n{code}")
        with noting_reads(tmp_path / "results") as opened, noting_variables() as variables:
            load_plugin(tmp_path / "plugin.py")
        return opened(), variables()

    return run


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['SIGN']",
        "os.getenv('SI' + 'GN')",
        "'SIGN' in os.environ",
        "os.path.expandvars('$SIGN')",
        "os.environ.setdefault('SIGN', '2')",
        "dict(os.environ); os.environ.copy(); os.environ.get('SIGN')",
    ],
)
def test_a_variable_that_a_plugin_reads_counts(run_plugin, monkeypatch, code):
    monkeypatch.setenv("SIGN", "plus")
    _, variables = run_plugin(code)
    assert list(variables) == ["SIGN"] and "plus" not in str(variables) and changed_variable(variables) is None
    monkeypatch.setenv("SIGN", "minus")
    assert "SIGN, which it reads, has changed" in changed_variable(variables)
    assert type(os.environ) is os._Environ


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "HF_TOKEN", "SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "TMPDIR"])
def test_secrets_and_the_machines_variables_do_not_count(run_plugin, name):
    assert run_plugin(f"os.getenv('{name}')")[1] == {}


def test_a_variable_that_a_library_reads_or_the_plugin_overwrites_does_not_count(run_plugin, monkeypatch):
    monkeypatch.setenv("GROWING", "a")
    assert run_plugin("import gettext; gettext.find('x'); os.environ['GROWING'] += 'b'")[1] == {}


def test_a_variable_that_only_the_node_sets_does_not_count(run_plugin, monkeypatch):
    monkeypatch.setenv("SIGN", "1")
    note_launch()
    monkeypatch.setenv("NODE_DISK", "/local/17")
    assert set(run_plugin("[os.getenv(name) for name in ('SIGN', 'NODE_DISK', 'UNSET')]")[1]) == {"SIGN", "UNSET"}


@pytest.mark.parametrize(
    "code",
    [
        "subprocess.run(['cp', 'lists/in.txt', 'out.txt'])",
        "subprocess.run(['cp', 'in.txt', '../out.txt'], cwd='lists')",
        "subprocess.run(['dd', 'if=lists/in.txt', 'of=out.txt'])",
        "subprocess.run('cat <lists/in.txt >out.txt', shell=True)",
        "os.system('cat lists/in.txt > out.txt')",
    ],
)
def test_a_programs_input_counts_and_its_output_does_not(run_plugin, tmp_path, code):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/in.txt").write_text("1")
    (tmp_path / "out.txt").write_text("from the last run")
    opened, _ = run_plugin(f"import time; time.sleep(0.05)\n{code}")  # A file system's clock is coarse.
    assert list(opened) == ["./lists/in.txt"]
    (tmp_path / "lists/in.txt").write_text("2")
    assert "in.txt, which it reads, has changed" in changed_file(opened)


def test_which_names_are_those_of_secrets():
    secret = ["api_key", "apiKey", "X-Api-Key", "access_token", "DB_PASSWORD", "client_secret", "Authorization"]
    harmless = ["max_tokens", "key_layer", "mask_token", "sort_key", "api_key_file", "tokenizer", "author", "passes"]
    assert [name for name in (*secret, *harmless) if is_secret(name, "abc")] == secret
    assert is_secret("openai_key", "sk-abc123") and is_secret("token", "hf_abcdefghijklmnop")
    assert not is_secret("mask_token", "<extra_id_0>")
