"""The linguistic benchmark's published figures, beside ours."""

import pandas as pd

from attriflow.analysis.linguistic import QUANTITY
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content, number, with_interval

_NOTE = (
    "Mean reciprocal rank of the evidence for GPT-2 small, on all rows, with each set counting alike. The published "
    "figures are from the stored output of the notebook of Ferrando et al. (arXiv 2305.12535)."
)


def panel(content: Content, dataset: str) -> Panel | None:
    rows = content.rows("published", dataset=dataset, quantity=QUANTITY)
    if rows.empty:
        return None
    shown = {
        "method": rows["method"].map(content.shown),
        "published": rows["published"].map(number),
        "ours": list(map(with_interval, rows["ours"], rows["ci_low"], rows["ci_high"])),
        "ours less published": (rows["ours"] - rows["published"]).round(3).map(number),
    }
    return Panel(f"{content.shown(dataset)} beside the published table", _NOTE, table=Grid.of(pd.DataFrame(shown)))
