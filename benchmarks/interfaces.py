"""Times a short and a long input through each interface: the library, the command line and a study.

A study has no peer, so it is timed against an earlier commit of attriflow, from this clone's history.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import attriflow
from benchmarks.inputs import plain_gradient, same_outputs, smollm2, texts_of_length
from benchmarks.timing import Pair, by_processor

UNTUNED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
"""A model on which no size or threshold in attriflow was chosen."""
EARLIER_COMMIT = "1274def"
"""The last commit that computed with torch's and PEFT's own linear layers."""
_ROOT = Path(__file__).parents[1]
_PROMPT = "{text}\nSentiment:"


def pairs() -> Iterator[Pair]:
    """Explain a few short texts, and then a few long ones, with OMENN through each interface."""
    clf = smollm2(has_prefix=False, model_id=UNTUNED_MODEL)
    with _earlier_checkout() as earlier:
        for tokens, count in ((24, 2), (700, 4)):
            texts = texts_of_length(clf, tokens, count)
            work = f"{count} texts of {tokens} tokens, SmolLM2-360M"
            yield Pair(
                f"The library, {work}",
                "one batched gradient",
                partial(attriflow.explain, clf, texts, target=1),
                partial(plain_gradient, clf, texts),
                lambda ours, theirs: same_outputs(ours, theirs[0]),
                None,
            )
            with tempfile.TemporaryDirectory() as folder:
                yield _command_line_pair(work, texts, Path(folder))
                config = _write_study(texts, Path(folder))
                yield _study_pair(f"A study, {work}", config, config, earlier, Path(folder), None)


def default_study() -> Iterator[Pair]:
    """Run the default study from nothing, apart from its downloaded models."""
    with _earlier_checkout() as earlier, tempfile.TemporaryDirectory() as folder:
        configs = (checkout / "config/config.yaml" for checkout in (_ROOT, earlier))
        yield _study_pair("The default study", *configs, earlier, Path(folder), by_processor(0.5, 0.75))


def _command_line_pair(work: str, texts: list[str], folder: Path) -> Pair:
    file = folder / "texts.txt"
    file.write_text("\n".join(texts))
    options = ["--model", UNTUNED_MODEL, "--prompt", _PROMPT, "--no-chat-template", "--labels", "negative,positive"]
    options += ["--target", "positive", "--input", str(file), "--device", "cpu", "--json"]

    def outputs(*arguments: str) -> list[float]:
        environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        printed = subprocess.check_output([sys.executable, *arguments], env=environment, stderr=subprocess.DEVNULL)
        return [json.loads(line)["output"] for line in printed.splitlines()]

    def agree(ours: list[float], theirs: list[float]) -> str:
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
        return "equal outputs"

    ours = partial(outputs, "-m", "attriflow", "explain", *options)
    theirs = partial(outputs, "-P", str(_ROOT / "benchmarks/plain_script.py"), UNTUNED_MODEL, str(file))
    return Pair(f"The command line, {work}", "a script that takes one gradient", ours, theirs, agree, None)


def _write_study(texts: list[str], folder: Path) -> Path:
    """Write a study that explains these texts with OMENN and measures its faithfulness. Return its path."""
    labels = [("negative", "positive")[number % 2] for number in range(len(texts))]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(folder / "texts.csv", index=False)
    config = {
        "name": "timed",
        "device": "cpu",
        "threads": torch.get_num_threads(),
        "datasets": {
            "reviews": {"path": "texts.csv", "labels": ["negative", "positive"], "prompt": _PROMPT, "test": len(texts)}
        },
        "models": {"smollm2": {"id": UNTUNED_MODEL, "chat_template": False}},
        "methods": ["omenn"],
        "metrics": ["faithfulness"],
        "evaluation": {"k": [3], "fractions": [0.2]},
    }
    (folder / "study.yaml").write_text(json.dumps(config))
    return folder / "study.yaml"


@contextmanager
def _earlier_checkout() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", _ROOT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "--quiet", EARLIER_COMMIT], check=True)
        yield Path(folder)


def _study_pair(
    work: str, config: Path, earlier_config: Path, earlier: Path, folder: Path, target_ratio: float | None
) -> Pair:
    """Run a study with this clone's code and with that of the checkout `earlier`, each in a new folder in `folder`."""

    def run(checkout: Path, config: Path) -> Path:
        working_folder = Path(tempfile.mkdtemp(dir=folder))
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        command = [sys.executable, "-m", "attriflow", "run", str(config)]
        done = subprocess.run(command, cwd=working_folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return next(working_folder.glob("results/*/report.html")).parent

    def agree(ours: Path, theirs: Path) -> str:
        command = [sys.executable, "-m", "attriflow", "compare", str(theirs), str(ours)]
        compared = subprocess.run(command, capture_output=True, text=True)
        assert compared.returncode == 0, compared.stdout + compared.stderr
        return f"the means agree; {_peak_memory(ours) / _peak_memory(theirs):.2f}x the peak memory"

    ours, theirs = partial(run, _ROOT, config), partial(run, earlier, earlier_config)
    return Pair(work, f"attriflow at `{EARLIER_COMMIT}`", ours, theirs, agree, target_ratio, is_long=True)


def _peak_memory(study: Path) -> float:
    """The most megabytes that any of a finished study's jobs held."""
    return max(json.loads(path.read_text())["peak_memory_mb"] for path in study.rglob("provenance.json"))
