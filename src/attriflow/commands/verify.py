"""`attriflow verify`: check an archive's hashes, and compute its tables again."""

from argparse import Namespace

from attriflow.results.archive.verifying import verify


def main(arguments: Namespace) -> int:
    outcome = verify(arguments.archive)
    print(f"The hashes of all {outcome.files} files match.")
    for name, fault in outcome.faults.items():
        print(f"{name} does not follow from the values: {fault}.")
    if outcome.faults:
        print("Not verified.")
        return 1
    if outcome.other_release:
        print("Verified in part. All its means follow from the per-example values.")
        print(f"Its intervals and verdicts are not checked: attriflow {outcome.other_release} had other statistics.")
        print("\n".join(outcome.todays_changes))
    else:
        print(f"Verified. All {outcome.tables} tables of statistics follow from the per-example values.")
    return 0
