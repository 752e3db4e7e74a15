"""`attriflow compare`: two studies' folders or archives, side by side."""

from argparse import Namespace

from attriflow.comparing.summary import Comparison
from attriflow.files import atomic_path
from attriflow.report.exports import write_csv
from attriflow.stored.study import load_study

_LINES_A_PART = 40


def main(arguments: Namespace) -> int:
    comparison = Comparison(load_study(arguments.a), load_study(arguments.b))
    print(f"A: {arguments.a}", f"B: {arguments.b}", *comparison.lines(_LINES_A_PART), sep="\n")
    if arguments.csv:
        with atomic_path(arguments.csv) as scratch:
            write_csv(comparison.means, scratch)
    return 0
