"""Whether each method beats the controls. That is a question of its own, with its own family of tests."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, Estimate, holm
from attriflow.analysis.power import advise
from attriflow.analysis.tables import MIN_EXAMPLES, Key, Table

COLUMNS = [
    *("dataset", "model", "metric", "method", "control", "lead", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("verdict", "flag", "n_examples", "n_seeds", "examples_needed", "seeds_needed"),
]
NO_VERDICT = "no verdict"


def against_controls(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    judged = (table for table in tables if table.is_judged)
    families = ((table, keys) for table in judged for keys in _families(table))
    rows = pd.DataFrame([row for table, keys in families for row in _judge(table, keys, controls)], columns=COLUMNS)
    return rows.astype({"examples_needed": "Int64", "seeds_needed": "Int64"})


def _families(table: Table) -> tuple[list[Key], list[Key]]:
    """A sweep's later values are corrected apart, so that adding one changes no other method's verdict."""
    return table.contenders, [key for key in table.mains if key not in table.contenders]


def _judge(table: Table, keys: list[Key], controls: Collection[str]) -> Iterator[tuple[object, ...]]:
    present = [key for key in table.mains if key[0] in controls and table.own_examples(key)]
    # A control that is seldom defined, such as word overlap, must be beaten too, but its flag would stop every verdict.
    sound = [key for key in present if table.own_examples(key) >= MIN_EXAMPLES] or present
    leads = {key: _leads(table, key, present) for key in keys if key[0] not in controls}
    leads = {key: own for key, own in leads.items() if own}
    flags = {key: next(filter(None, (table.flag(key, rival) for rival in sound)), "") for key in leads}
    ahead, behind = (np.array([np.nan if flags[key] else p(own) for key, own in leads.items()]) for p in _TESTS)
    level = LEVEL / max(sum(not flag for flag in flags.values()), 1)
    for (key, own), p, p_ahead, p_behind in zip(leads.items(), ahead, holm(ahead), holm(behind), strict=True):
        control, least = min(own.items(), key=lambda item: item[1].mean)
        verdict = "beats" if p_ahead < LEVEL else "worse" if p_behind < LEVEL else "unclear"
        needed: tuple[int | None, int | None] = None, None
        if verdict == "unclear" and not flags[key]:
            advice = advise(list(own.values()), level) if least.mean > 0 else advise([least], level / len(own))
            needed = (table.examples_for(advice), advice.seeds) if advice else needed
        place = (table.dataset, table.model, table.metric, key[0], control)
        numbers = (least.mean, least.low, least.high, p, p_ahead)
        yield (
            *place,
            *numbers,
            NO_VERDICT if flags[key] else verdict,
            flags[key],
            least.n_examples,
            least.n_seeds,
            *needed,
        )


def _leads(table: Table, key: Key, rivals: list[Key]) -> dict[str, Estimate]:
    """Over each control. Positive is better."""
    pairs = {rival[0]: (key, rival) if table.direction == "higher" else (rival, key) for rival in rivals}
    found = {name: table.difference(*pair) for name, pair in pairs.items()}
    return {name: lead for name, lead in found.items() if lead.n_examples}


def _ahead_of_all(leads: dict[str, Estimate]) -> float:
    return max(lead.p_value if lead.mean > 0 else 1.0 for lead in leads.values())


def _behind_any(leads: dict[str, Estimate]) -> float:
    return min(1.0, len(leads) * min(lead.p_value if lead.mean < 0 else 1.0 for lead in leads.values()))


_TESTS = (_ahead_of_all, _behind_any)
