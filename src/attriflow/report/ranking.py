"""The answer in words: which methods beat the controls, what is flagged, and what would settle the rest."""

import pandas as pd

from attriflow.analysis.power import MOST_GROWTH
from attriflow.analysis.tables import SIGNS, TOO_FEW
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.methods.registry import CONTROLS
from attriflow.report import robustness
from attriflow.report.content import MINUS, Content, listed, number
from attriflow.report.symbols import legend, symbol_of

NOTHING_JUDGED = (
    "No metric that gives verdicts has a value. Agreement needs a reference and correctly classified texts. "
    "Checks, and properties such as sparseness, give no verdict; their values are in details.html."
)


def answer_sentence(content: Content, dataset: str, metric: str) -> str:
    models, verdicts = content.models(dataset), content.rows("verdicts", dataset=dataset, metric=metric)
    judged = verdicts[verdicts["verdict"] != NO_VERDICT]
    if judged.empty:
        return "No verdict" + (f": {listed(list(verdicts['flag'].unique()))}." if len(verdicts) else ".")
    wins = judged[judged["verdict"] == "beats"].groupby("method")["model"].agg(list)
    groups: dict[str, list[str]] = {}
    for method, won in sorted(wins.items(), key=lambda item: -len(item[1])):
        where = (
            "every model"
            if len(won) == len(models) > 1
            else listed([content.shown(one) for one in models if one in won])
        )
        groups.setdefault(where, []).append(content.shown(str(method)))
    clauses = [f"{listed(names)} beat{'s' * (len(names) == 1)} the controls on {on}" for on, names in groups.items()]
    sentence = "; ".join(clauses) + "." if clauses else "No method is shown to beat the controls."
    sentence += robustness.wins_sentence(content, dataset, metric)
    unjudged = [content.shown(name) for name in models if name in set(verdicts["model"]) - set(judged["model"])]
    return sentence + (f" There is no verdict on {listed(unjudged)}." if unjudged else "")


def flag_lines(content: Content, dataset: str, model: str) -> list[str]:
    """Those that bear on the headline metrics and the checks. `flags.csv` has all."""
    rows = content.rows("flags", dataset=dataset, model=model)
    metrics = [*content.named(dataset, "check"), *content.headline_metrics(dataset)]
    rows = rows[(rows["metric"].isna() | rows["metric"].isin(metrics)) & rows["variant"].fillna("main").eq("main")]
    rows = rows[~rows["method"].isin(CONTROLS)].fillna("")
    # A fault of the whole model makes the others moot.
    of_model = rows[(rows["method"] == "") & (rows["metric"] == "")]
    rows = of_model if len(of_model) else rows
    lines = []
    for (flag, method, message), own in rows.groupby(["flag", "method", "message"], sort=False):
        subject = " by ".join(filter(None, (method, listed(list(own["metric"])) if flag == TOO_FEW else "")))
        lines.append(f"{flag.capitalize()}{f' ({subject})' if subject else ''}: {message}")
    return lines


def advice(row: pd.Series) -> str:
    """For a row of the verdicts or the claims that is still open."""
    if pd.isna(row["examples_needed"]):
        return f"not with {MOST_GROWTH} times the examples"
    seeds = int(row["seeds_needed"])
    examples, clusters = int(row["examples_needed"]), int(row["clusters_needed"])
    size = f"about {examples:,} examples" + (f" in {clusters:,} clusters" if clusters < examples else "")
    return size + (f" and {seeds} seeds" if seeds > 1 else "")


def closing_text(content: Content) -> str:
    lines = ["A rehearsal: these numbers show that the study runs, and nothing else."] if content.is_rehearsal else []
    for dataset in content.datasets():
        metrics = content.headline_metrics(dataset)
        if metrics:
            illustration = ", an illustration" if content.study.datasets[dataset].illustration else ""
            direction = content.metrics[dataset][metrics[0]].direction
            lines.append(f"{dataset}{illustration}: {metrics[0]}, {direction} is better")
        else:
            lines.append(f"{dataset}: {NOTHING_JUDGED}")
        for model in content.models(dataset):
            lines += [f"  {model}: {_ranking(content, dataset, model, metrics[0])}"] if metrics else []
            lines += [f"    ! {line}" for line in flag_lines(content, dataset, model)]
            for remarks in (_as_random, robustness.model_lines, _open):
                lines += [f"    {line}" for metric in metrics[:1] for line in remarks(content, dataset, model, metric)]
        lines += [f"  {line}" for line in robustness.skipped_lines(content, dataset)]
    lines += _legend(content)
    lines += ["! is flagged, and gets no verdict"] if any(line.startswith("    !") for line in lines) else []
    if claims := list(robustness.claim_lines(content)):
        lines += [
            "The papers' claims that have alternatives; the report has all, with their caveats:",
            *(f"  {line}" for line in claims),
        ]
    lines += [
        f"Warning for {f'{model} on ' if model else ''}{dataset}: {text}" for dataset, model, text in content.warnings()
    ]
    lines += [f"Note: {sentence}" for sentence in content.drift()]
    return "\n".join(lines) + "\n"


def _legend(content: Content) -> list[str]:
    """What a win's symbol means on these models, and how far the results reach."""
    reaches = content.tables["verdicts"].query("verdict != @NO_VERDICT")["holds_for"]
    wins = legend(symbol_of("beats", holds_for) for holds_for in reaches)
    correction = "with Holm's correction at 5% over all data sets and models"
    lines = [f"{symbol.terminal} {symbol.meaning}, {correction}" for symbol in wins]
    return lines + [sentence for sentence in (content.clustering(), content.few_seeds()) if sentence]


def _ranking(content: Content, dataset: str, model: str, metric: str) -> str:
    """Every method that ran on the model is named, with a value or without."""
    at = {"dataset": dataset, "model": model}
    sign, means = SIGNS[content.metrics[dataset][metric].direction], content.means(**at, metric=metric)
    verdicts = content.rows("verdicts", **at, metric=metric)
    symbols = {row.method: symbol_of(row.verdict, row.holds_for) for row in verdicts.itertuples()}
    signs = {method: symbol.terminal for method, symbol in symbols.items() if symbol}
    ranked = [
        f"{row.method} {number(row.mean).replace(MINUS, '-')}{signs.get(row.method, '')}"
        for row in means.sort_values("mean", ascending=sign < 0, kind="stable").itertuples()
    ]
    skipped = set(content.rows("skipped", **at)["method"])
    ran = dict.fromkeys(job.provenance.method for job in content.finished.select("explain", **at))
    without = [name for name in ran if name not in set(means["method"]) and name not in CONTROLS]
    return ", ".join([*ranked, *(f"{name} ({'skipped' if name in skipped else 'no value'})" for name in without)])


def _as_random(content: Content, dataset: str, model: str, metric: str) -> list[str]:
    rows = content.means(dataset=dataset, model=model, metric=metric).query("n_as_random > 0")
    return [
        f"{row.method} lacks {row.n_as_random} of its values, and takes the random control's."
        for row in rows.itertuples()
    ]


def _open(content: Content, dataset: str, model: str, metric: str) -> list[str]:
    rows = content.rows("verdicts", dataset=dataset, model=model, metric=metric, verdict="unclear")
    within_reach = rows.dropna(subset="examples_needed").sort_values("examples_needed")
    sides = {True: "ahead of the controls", False: "behind a control"}
    return [f"To show {r['method']} {sides[r['lead'] > 0]}, if it is: {advice(r)}" for _, r in within_reach.iterrows()]
