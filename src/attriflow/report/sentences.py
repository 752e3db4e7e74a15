"""The findings in words, for the HTML pages and the terminal.

They say which methods beat the controls (such as random scores), which results cannot be trusted, and which need a
larger study. The sentences on the best method are in `analysis/conclusions.py`.
"""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.power import MOST_GROWTH
from attriflow.analysis.tables import TOO_FEW
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import MINUS, listed, number, plural
from attriflow.methods.registry import CONTROLS
from attriflow.report import robustness
from attriflow.report.content import Content
from attriflow.report.symbols import legend, symbol_of

NOTHING_JUDGED = (
    "No metric that gives verdicts has a value. Agreement needs a reference and correctly classified texts. "
    "Checks, and properties such as sparseness, give no verdict; their values are in details.html."
)
"""What the report says for a data set on which no metric that could rank the methods has a value."""
_PLAIN_SIGNS = str.maketrans(f"{MINUS}\u201c\u201d", '-""')
"""Not every terminal has the typographic minus and quotes."""


def controls_sentence(content: Content, dataset: str, metric: str) -> str:
    """The sentences that say which methods beat the controls by this metric, and on which models."""
    models = content.models(dataset)
    verdicts = content.rows("verdicts", dataset=dataset, metric=metric)
    if verdicts.empty:
        return "No verdict."
    judged = verdicts[verdicts["verdict"] != NO_VERDICT]
    if judged.empty:
        return f"No verdict: {listed(list(verdicts['flag'].unique()))}."
    wins = judged[judged["verdict"] == "beats"].groupby("method")["model"].agg(list)
    winners_by_models: dict[str, list[str]] = {}
    for method, models_won in sorted(wins.items(), key=lambda item: -len(item[1])):
        if len(models_won) == len(models) > 1:
            where = "every model"
        else:
            where = listed([content.shown(model) for model in models if model in models_won])
        winners_by_models.setdefault(where, []).append(content.shown(str(method)))
    clauses = [
        f"{listed(winners)} {'beats' if len(winners) == 1 else 'beat'} the controls on {where}"
        for where, winners in winners_by_models.items()
    ]
    sentence = "; ".join(clauses) + "." if clauses else "No method is shown to beat the controls."
    sentence += robustness.wins_sentence(content, dataset, metric)
    unjudged = [content.shown(name) for name in models if name in set(verdicts["model"]) - set(judged["model"])]
    if unjudged:
        sentence += f" There is no verdict on {listed(unjudged)}."
    return sentence


def flag_lines(content: Content, dataset: str, model: str, for_page: bool = False) -> list[str]:
    """The report's warning lines about one model, each with a reason why a verdict is withheld.

    If the whole model is flagged, only those flags are given. Flags of controls, of variants, and of metrics that are
    neither plotted nor pass-or-fail are left out. `flags.csv` has them all. With `for_page`, methods and metrics go by
    their display names.
    """
    rows = content.rows("flags", dataset=dataset, model=model)
    metrics = [*content.metrics_in_roles(dataset, "check"), *content.headline_metrics(dataset)]
    rows = rows[(rows["metric"].isna() | rows["metric"].isin(metrics)) & rows["variant"].fillna("main").eq("main")]
    rows = rows[~rows["method"].isin(CONTROLS)]
    rows = (content.with_display_names(rows, dataset) if for_page else rows).fillna("")
    # A fault of the whole model makes the others moot.
    model_flags = rows[(rows["method"] == "") & (rows["metric"] == "")]
    if len(model_flags):
        rows = model_flags
    lines = []
    for (flag, method, message), group in rows.groupby(["flag", "method", "message"], sort=False):
        subject = " by ".join(filter(None, (method, listed(list(group["metric"])) if flag == TOO_FEW else "")))
        heading = f"{flag.capitalize()} ({subject})" if subject else flag.capitalize()
        lines.append(f"{heading}: {message}")
    return lines


def size_to_settle(row: pd.Series) -> str:
    """How large a study would make an unclear result significant, as in "about 400 examples and 5 seeds".

    `row` is from `verdicts.csv` or `claims.csv`. If no size was found, the text is "not with 100 times the examples".
    """
    if pd.isna(row["examples_needed"]):
        return f"not with {MOST_GROWTH} times the examples"
    examples, clusters, seeds = (int(row[name]) for name in ("examples_needed", "clusters_needed", "seeds_needed"))
    size = f"about {examples:,} examples"
    if clusters < examples:
        size += f" in {clusters:,} clusters"
    if seeds > 1:
        size += f" and {seeds} seeds"
    return size


def closing_text(content: Content) -> str:
    """The summary that the terminal shows after a study: the best method on each model, claims and warnings."""
    lines = []
    if content.is_rehearsal:
        lines.append("A rehearsal: these numbers show that the study runs, and nothing else.")
    for dataset in content.datasets():
        lines += _dataset_lines(content, dataset)
    lines += _legend_lines(content)
    if any(line.startswith("    !") for line in lines):
        lines.append("! is flagged, and gets no verdict")
    if claims := list(robustness.claim_lines(content)):
        lines.append("The papers' claims that have alternatives; the report has all, with their caveats:")
        lines += [f"  {line}" for line in claims]
    for dataset, model, text in content.warnings():
        subject = f"{model} on {dataset}" if model else dataset
        lines.append(f"Warning for {subject}: {text}")
    lines += [f"Note: {sentence}" for sentence in content.drift()]
    return "\n".join(lines).translate(_PLAIN_SIGNS) + "\n"


def _dataset_lines(content: Content, dataset: str) -> Iterator[str]:
    """The terminal's lines on one data set: for each model, the report's answer, the ranking, and remarks."""
    metric = content.main_metric(dataset)
    if metric:
        illustration = ", an illustration" if content.study.datasets[dataset].illustration else ""
        yield f"{dataset}{illustration}: {metric}, {content.metrics[dataset][metric].direction} is better"
    else:
        yield f"{dataset}: {NOTHING_JUDGED}"
    for model in content.models(dataset):
        if metric:
            conclusion = content.conclusion(dataset, model, metric)
            yield f"  {model}: {conclusion.result}. {conclusion.text()}"
            yield f"    Means: {_ranking_line(content, dataset, model, metric)}"
        yield from (f"    ! {line}" for line in flag_lines(content, dataset, model))
        if metric:
            for remarks in (_as_random_lines, robustness.model_lines, _open_verdict_lines):
                yield from (f"    {line}" for line in remarks(content, dataset, model, metric))
    yield from (f"  {line}" for line in robustness.skipped_lines(content, dataset))


def _legend_lines(content: Content) -> list[str]:
    """The terminal's legend: what the symbol of a win means, and the caveats about clusters and few seeds."""
    scopes = content.tables["verdicts"].query("verdict != @NO_VERDICT")["holds_for"]
    wins = legend(symbol_of("beats", holds_for) for holds_for in scopes)
    correction = "with Holm's correction at 5% over all data sets and models"
    lines = [f"{symbol.terminal} {symbol.meaning}, {correction}" for symbol in wins]
    if len(scopes):
        lines.append("A lead is within noise if chance could explain it. Controls are scores that ignore the model.")
    return lines + [sentence for sentence in (content.clusters_sentence(), content.few_seeds_sentence()) if sentence]


def _ranking_line(content: Content, dataset: str, model: str, metric: str) -> str:
    """One model's methods from best to worst, each with its mean and the symbol of its verdict, as in "omenn 0.412*".

    Those without a value come last.
    """
    filters = {"dataset": dataset, "model": model}
    means = content.best_first(content.means(**filters, metric=metric), content.metrics[dataset][metric].direction)
    verdicts = content.rows("verdicts", **filters, metric=metric)
    symbols = {row.method: symbol_of(row.verdict, row.holds_for) for row in verdicts.itertuples()}
    suffixes = {method: symbol.terminal for method, symbol in symbols.items() if symbol}
    ranked = [
        f"{row.method} {number(row.mean)}{suffixes.get(row.method, '')}"
        + (f" (not ranked: {row.n_seeds} {plural('seed', row.n_seeds)})" if row.has_fewer_seeds else "")
        for row in means.itertuples()
    ]
    skipped = set(content.rows("skipped", **filters)["method"])
    ran = dict.fromkeys(job.provenance.method for job in content.finished.select("explain", **filters))
    without_value = [name for name in ran if name not in set(means["method"]) and name not in CONTROLS]
    return ", ".join([*ranked, *(f"{name} ({'skipped' if name in skipped else 'no value'})" for name in without_value)])


def _as_random_lines(content: Content, dataset: str, model: str, metric: str) -> list[str]:
    """A line for each method whose undefined values were replaced by the random control's."""
    rows = content.means(dataset=dataset, model=model, metric=metric).query("n_as_random > 0")
    return [
        f"{row.method} lacks {row.n_as_random} of its values, and takes the random control's."
        for row in rows.itertuples()
    ]


def _open_verdict_lines(content: Content, dataset: str, model: str, metric: str) -> list[str]:
    """A line for each unclear result that a larger study could make significant, with the size that it would take."""
    rows = content.rows("verdicts", dataset=dataset, model=model, metric=metric, verdict="unclear")
    within_reach = rows.dropna(subset="examples_needed").sort_values("examples_needed")
    sides = {True: "ahead of the controls", False: "behind a control"}
    return [
        f"To show {row['method']} {sides[row['lead'] > 0]}, if it is: {size_to_settle(row)}"
        for _, row in within_reach.iterrows()
    ]
