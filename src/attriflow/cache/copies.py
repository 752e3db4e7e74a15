"""Sentences that tell the reader which results were copied from an identical job in place of being computed.

The reader must know this, since a copy that agrees with its original does not show that a result can be reproduced.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from attriflow.cache.provenance import Provenance

UNNAMED_SOURCE = "another folder"
"""What a study's zip archive says in place of the folder that a result was copied from. The real folder's name could
reveal the author's other work."""
_COMPUTE_NO_RESULT = ("download_model", "prepare")


def describe_copies(provenances: Iterable[Provenance]) -> list[str]:
    """A sentence for each study from which some of these jobs' results were copied.

    Downloads and splits do not count.
    """
    by_source: dict[str, list[Provenance]] = defaultdict(list)
    for provenance in provenances:
        if provenance.stage in _COMPUTE_NO_RESULT:
            continue
        if provenance.reused_from == UNNAMED_SOURCE:
            by_source[UNNAMED_SOURCE].append(provenance)
        elif provenance.reused_from:
            by_source[f"results/{provenance.reused_from.partition('/')[0]}"].append(provenance)
    return [
        f"Results ({counted_by_stage(copies)}) were copied from {source}, where they had the same settings and inputs. "
        "`attriflow run CONFIG --forceall` computes them anew."
        for source, copies in sorted(by_source.items())
    ]


def counted_by_stage(provenances: Iterable[Provenance]) -> str:
    """Count jobs by their stage, in words such as `1 finetune, 3 explain`."""
    return ", ".join(
        f"{count} {stage}" for stage, count in Counter(provenance.stage for provenance in provenances).items()
    )
