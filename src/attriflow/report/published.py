"""The report's comparison with the papers: their claims, and Ferrando et al.'s numbers on BLiMP and IOI."""

import re

import pandas as pd

from attriflow.analysis.claims import ELSEWHERE
from attriflow.analysis.linguistic import QUANTITY
from attriflow.analysis.papers import published
from attriflow.analysis.published import PUBLISHED_EXAMPLES
from attriflow.analysis.robustness import MAIN
from attriflow.analysis.standing import DEPENDS, WEAKENS
from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.analysis.wording import choice_in_words, number, with_interval
from attriflow.report.blocks import Grid, Panel, View
from attriflow.report.content import Content
from attriflow.report.robustness import robustness_phrase
from attriflow.report.sentences import size_to_settle

_LINGUISTIC_NOTE = (
    "Mean reciprocal rank of the evidence for GPT-2 small, on all rows, with each set counting alike. The published "
    "figures are from the stored output of the notebook of Ferrando et al. (arXiv 2305.12535)."
)


def linguistic_panel(content: Content, dataset: str) -> Panel | None:
    """The table of Ferrando et al.'s numbers on BLiMP or IOI beside ours, or None if the study has no such rows."""
    rows = content.rows("published", dataset=dataset, quantity=QUANTITY)
    if rows.empty:
        return None
    columns = {
        "method": rows["method"].map(content.shown),
        "published": rows["published"].map(number),
        "ours": list(map(with_interval, rows["ours"], rows["ci_low"], rows["ci_high"])),
        "ours less published": (rows["ours"] - rows["published"]).round(3).map(number),
    }
    return Panel(
        f"{content.shown(dataset)} beside the published table",
        f"{_LINGUISTIC_NOTE} {sample_sentence(content, dataset)}",
        table=Grid.from_frame(pd.DataFrame(columns), csv="published.csv"),
    )


def sample_sentence(content: Content, dataset: str, paper: str = "") -> str:
    """Say how many of a data set's examples the study explained, beside the number in `paper`, such as `dmdintel`.

    If attriflow downloaded only a part of the published data set, the sentence says which.
    """
    settings = content.study.datasets[dataset]
    ours = f"{content.summary(dataset)['n_examples'].max():,.0f}"
    source = f", drawn from {settings.origin.part}" if settings.origin.part and not settings.path else ""
    theirs = PUBLISHED_EXAMPLES.get((paper, settings.source))
    comparison = f" The paper's rest on {theirs:,}." if theirs else ""
    return f"Our figures for {content.shown(dataset)} rest on {ours} examples{source}.{comparison}"


def relevant_claims(content: Content) -> pd.DataFrame:
    """The rows of `claims.csv` for the claims about this study's methods and synthetic experiments."""
    methods = {choice.method for choice in content.study.methods}
    claim_ids = [
        claim.id
        for claim in published().claims
        if claim.experiment in content.study.synthetic.experiments
        or any(re.fullmatch(claim.method, name) for name in methods)
    ]
    claims = content.tables["claims"]
    return claims[claims["claim_id"].isin(claim_ids)]


def claim_view(content: Content, rows: pd.DataFrame) -> View:
    """The HTML template's values for one paper's claim: its wording, a table of its tests, and a tally of verdicts.

    `rows` are the claim's rows of `claims.csv`.
    """
    view: View = rows.iloc[0].to_dict()
    datasets = [name for name in content.datasets() if name in set(rows["dataset"])]
    samples = " ".join(sample_sentence(content, name, str(view["paper"])) for name in datasets)
    return view | {"grid": _claim_grid(content, rows), "tags": _verdict_tally(rows), "samples": samples}


def _claim_grid(content: Content, rows: pd.DataFrame) -> Grid:
    table = rows[["dataset", "class", "tested_on", "metric", "measured"]].assign(
        dataset=rows["dataset"].map(content.shown),
        metric=list(map(content.metric_shown, rows["dataset"], rows["metric"])),
        ours=list(map(with_interval, rows["ours"], rows["ci_low"], rows["ci_high"])),
        verdict=rows["verdict"],
        judged_when=["" if name in ("", MAIN) else choice_in_words(name) for name in rows["judged_under"].fillna("")],
        robustness=[robustness_phrase(row) if pd.notna(row["robustness"]) else "" for _, row in rows.iterrows()],
        holds_for=rows["holds_for"].fillna(""),
        flag=rows["flag"].fillna(""),
        to_settle=[
            size_to_settle(row) if row["verdict"] == "inconclusive" and pd.notna(row["method"]) else ""
            for _, row in rows.iterrows()
        ],
        caveat=rows["caveat"].fillna(""),
    )
    return Grid.from_frame(table.loc[:, (table != "").any()], csv="claims.csv")


def _verdict_tally(rows: pd.DataFrame) -> list[tuple[int, str, str]]:
    """Count the verdicts on a claim, as (count, text, CSS class).

    The text includes any qualification, as in "supported, outside the paper's conditions".
    """
    is_outside = rows["caveat"].fillna("").str.startswith("Outside")
    verdicts = rows["verdict"].where(~is_outside, rows["verdict"] + ", outside the paper's conditions")
    verdicts += rows["holds_for"].map({THESE_MODELS_ONLY: f", for {THESE_MODELS_ONLY}"}).fillna("")
    qualifications = {
        WEAKENS: ", unclear under another evaluation choice",
        DEPENDS: ", changed by another evaluation choice",
    }
    verdicts += rows["robustness"].map(qualifications).fillna("")
    # What is contradicted only under other settings is not coloured as contradicted.
    return [
        (count, text, "inconclusive" if ELSEWHERE in text else text.split(",")[0])
        for text, count in verdicts.value_counts().items()
    ]
