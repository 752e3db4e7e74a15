"""The `evidence` metrics: how high a method ranks the words or sentences that are marked as the true evidence."""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values
from attriflow.metrics.marked_units import annotated_units, marked_units


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    """Yield whether each explanation's top word or sentence is marked as evidence, and 1 / rank of the first that is.

    Both are None if the scores are constant, or if everything or nothing is marked.
    """
    for case in filter(context.judges_agreement, cases):
        for reference_name, rationales in context.references.items():
            rationale = rationales.get(case.record.id)
            if rationale is None or rationale.marked is None:
                continue
            for key, explanation in case.explanations.items():
                is_marked = marked_units(rationale.marked, explanation, case.record)
                is_annotated = annotated_units(rationale, explanation)
                order = context.order(explanation.scores, case)
                marks_by_rank = np.array([is_marked[unit] for unit in order if is_annotated[unit]])
                is_defined = np.ptp(explanation.scores) > 0 and marks_by_rank.any() and not marks_by_rank.all()
                rank = int(marks_by_rank.argmax()) + 1 if is_defined else None
                values: Values = {
                    f"evidence_first/{reference_name}": None if rank is None else rank == 1,
                    f"evidence_rank/{reference_name}": None if rank is None else 1 / rank,
                }
                yield case, key, values
