"""`attriflow verify`: check an archive's hashes, and compute its tables again."""

from argparse import Namespace

from attriflow.archive.verifying import verify


def main(arguments: Namespace) -> int:
    outcome = verify(arguments.archive)
    print(f"The hashes of all {outcome.files} files match.")
    for name, fault in outcome.faults.items():
        print(f"{name} does not follow from the values: {fault}.")
    if not outcome.faults:
        print(f"Verified. All {outcome.tables} tables of statistics follow from the per-example values.")
        return 0
    advice = f" It was made with other statistics, by attriflow {outcome.other_release}. Verify it with that."
    print("Not verified." + advice * bool(outcome.other_release))
    return 1
