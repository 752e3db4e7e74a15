"""Whether a method points at the evidence: the units that a reference marks."""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values
from attriflow.metrics.marked_units import annotated_units, unit_grades


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    for case in filter(context.judges_agreement, cases):
        for name, rationales in context.references.items():
            rationale = rationales.get(case.record.id)
            if rationale is None or rationale.marked is None:
                continue
            for key, explanation in case.explanations.items():
                marks = unit_grades([(*span, 1.0) for span in rationale.marked], explanation, case.record) > 0
                is_annotated = annotated_units(rationale, explanation)
                ranked = np.array(
                    [marks[unit] for unit in context.order(explanation.scores, case) if is_annotated[unit]]
                )
                rank = int(ranked.argmax()) + 1 if ranked.any() and not ranked.all() else None
                values: Values = {
                    f"evidence_first/{name}": rank and rank == 1,
                    f"evidence_rank/{name}": rank and 1 / rank,
                }
                yield case, key, values if np.ptp(explanation.scores) > 0 else dict.fromkeys(values)
