"""Measures how cost grows with the number of texts and their length, and how much of a study's time is overhead."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import attriflow
from benchmarks.inputs import sentences, smollm2

# A child starts with its parent's peak memory on record, so a small process stands in between.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def with_examples(count: int = 64) -> Iterator[str]:
    """Yield a table of the time and peak memory of `attriflow explain` on more and more texts.

    Each command runs in a process of its own, so that its peak memory can be read.
    """
    texts = [record.text or "" for record in sentences(10 * count, "train")]
    yield "| Texts through `attriflow explain`, Pythia-70M | Seconds | Peak memory, MB |\n| --- | --- | --- |"
    for size in (1, count, 10 * count):
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
            print(*texts[:size], sep="\n", file=file, flush=True)
            options = ["--model", "EleutherAI/pythia-70m", "--prompt", "Review: {text}\nSentiment:", "--json"]
            options += ["--labels", "negative,positive", "--input", file.name, "--device", "cpu"]
            started = time.perf_counter()
            command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "attriflow", "explain", *options]
            kilobytes = int(subprocess.check_output(command))
        yield f"| {size} | {time.perf_counter() - started:.1f} | {kilobytes // 1024} |"


def with_length() -> Iterator[str]:
    """Yield a table of the time that OMENN and DMDIntel take for one text, as that text gets longer."""
    clf = smollm2()
    corpus = " ".join(record.text or "" for record in sentences(300, "train"))
    attriflow.explain(clf, ["Calibrate first."], method="dmdintel")
    ids = clf.prompter.tokenizer.encode(corpus, add_special_tokens=False)
    yield "| Tokens of one text, SmolLM2 | OMENN, s | DMDIntel, s |\n| --- | --- | --- |"
    for tokens in (32, 128, 512, 2048):
        seconds = []
        for method in ("omenn", "dmdintel"):
            started = time.perf_counter()
            attriflow.explain(clf, [clf.prompter.tokenizer.decode(ids[:tokens])], method=method)
            seconds.append(f"{time.perf_counter() - started:.2f}")
        yield f"| {tokens} | {' | '.join(seconds)} |"


def study_overhead(root: Path, cores: int = 2) -> str:
    """Return a sentence on the share of a study's core time that went to anything but models, methods and metrics.

    The share is right only for a study that ran without a break.
    """
    records = [json.loads(path.read_text()) for path in root.rglob("provenance.json")]
    if not records:
        return f"There is no study in {root}; run `make run` first to see its overhead."
    wall = max(record["started"] + record["seconds"] for record in records) - min(
        record["started"] for record in records
    )
    computing = sum(record["compute_seconds"] * record["threads"] for record in records)
    overhead = 1 - computing / wall / cores
    return f"The default study took {wall / 60:.1f} minutes, {overhead:.0%} of it overhead (target 25%)."
