"""Naming the results that were copied from another folder. Their agreement with that folder replicates nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from attriflow.cache.provenance import Provenance

UNNAMED_SOURCE = "another folder"
"""What an archive says in place of the folder, whose name may tell of other work."""


def describe_copies(records: Iterable[Provenance]) -> list[str]:
    """A sentence for each study that some of these results were copied from."""
    by_source: dict[str, list[Provenance]] = defaultdict(list)
    for record in records:
        if record.reused_from == UNNAMED_SOURCE:
            by_source[UNNAMED_SOURCE].append(record)
        elif record.reused_from:
            by_source[f"results/{record.reused_from.partition('/')[0]}"].append(record)
    return [
        f"Results ({counted_by_stage(copies)}) were copied from {source}, where they had the same settings and inputs. "
        "`attriflow run CONFIG --forceall` computes them anew."
        for source, copies in sorted(by_source.items())
    ]


def counted_by_stage(records: Iterable[Provenance]) -> str:
    """Such as `1 finetune, 3 explain`."""
    return ", ".join(f"{count} {stage}" for stage, count in Counter(record.stage for record in records).items())
