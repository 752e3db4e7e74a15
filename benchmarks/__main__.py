"""Print the tables of docs/performance.md, as `make bench` does. Run nothing else on the machine meanwhile."""

import argparse
import time
from pathlib import Path

import torch

from benchmarks import aggregation, evaluation, example_page, growth, large_study, one_pass
from benchmarks.pairs import GROUPS
from benchmarks.timing import measure

parser = argparse.ArgumentParser(description=__doc__)
benchmark_names = [*GROUPS, "memory", "growth", "evaluate_growth", "aggregation", "example_page", "large_study"]
parser.add_argument("--only", nargs="+", choices=benchmark_names, default=benchmark_names)
parser.add_argument("--repeats", type=int, default=3, help="0 times only the pass that checks the results")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--cpu-time", action="store_true", help="time pairs by CPU time: for one thread on a busy machine")
arguments = parser.parse_args()
torch.set_num_threads(arguments.threads)
clock = time.process_time if arguments.cpu_time else time.perf_counter

print(f"{torch.cpu.get_capabilities()['cpu_name']}, {arguments.threads} threads\n")
print("| Work | Against | Ours, s | Theirs, s | Result | Target | Check |\n" + "| --- " * 7 + "|")
for name in arguments.only:
    if name in GROUPS:
        for pair in GROUPS[name]():
            print(measure(pair, arguments.repeats, clock), flush=True)
if "memory" in arguments.only:
    print("", *one_pass.memory(), sep="\n")
if "growth" in arguments.only:
    print("", *growth.with_examples(), "", *growth.with_length(), sep="\n")
if "evaluate_growth" in arguments.only:
    print("", *evaluation.with_texts(), sep="\n")
if "aggregation" in arguments.only:
    print("", *map(aggregation.at_the_papers_size, (None, "standard")), sep="\n")
if "example_page" in arguments.only:
    print("", *example_page.measure(), sep="\n")
if "large_study" in arguments.only:
    print("", *large_study.measure(), sep="\n")
print(f"\n{growth.study_overhead(Path('results/default'))}")
