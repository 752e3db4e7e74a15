"""The sentences that say how verdicts stand."""

from types import SimpleNamespace

import pandas as pd

from attriflow.report.robustness import model_lines


def lines(**counts):
    rows = pd.DataFrame({"method": list(counts), "n_alternatives": list(counts.values())})
    rows = rows.assign(about="verdict", finding="unclear", robustness="holds")
    return model_lines(SimpleNamespace(rows=lambda *_, **__: rows), "d", "m", "comprehensiveness")


def test_a_verdict_is_not_said_to_hold_under_an_alternative_that_gave_it_none():
    assert lines(a=8, b=8) == ["Each verdict against the controls holds under all 8 other evaluation choices."]
    assert lines(b=7, a=8) == [
        "b is within noise of a control. That holds under 7 of the 8 other choices; the rest give no verdict.",
        "Each other verdict against the controls holds under all 8 other evaluation choices.",
    ]
