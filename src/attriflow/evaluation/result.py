"""What `evaluate` returns: a study's tables as data frames, and a short account of them to display."""

from functools import cached_property

import pandas as pd

from attriflow.analysis.conclusions import conclude
from attriflow.analysis.measured import Measurements
from attriflow.analysis.statistics import Statistics
from attriflow.analysis.value_table import TEXT_COLUMNS
from attriflow.analysis.wording import with_interval
from attriflow.declarations.metric import headlines
from attriflow.errors import AttriflowError, suggest
from attriflow.evaluation.explanation_table import COLUMNS, explanation_row, with_marks, with_metrics
from attriflow.evaluation.measuring import DATASET, MODEL, Measuring
from attriflow.methods.registry import CONTROLS
from attriflow.views.display import templates

_TABLES = (
    *("summary", "verdicts", "comparisons", "flags", "ours", "main_table", "method_ranks", "metric_agreement"),
    *("alternatives", "robustness", "slices", "clusters"),
)
"""Those of a study's tables that say something about a single model."""
_VERDICTS_IN_WORDS = {"beats": "beats the controls", "unclear": "not shown to beat them", "worse": "loses to a control"}
_KEY = (
    "Each cell has the mean and its 95% confidence interval. A control is a method that never reads the model, such as "
    "random scores."
)
_AS_RANDOM = (
    "Where a method has no value, as when all its scores are equal, that of random scores counts in its place. "
    '"As random" says on how many inputs.'
)


class EvaluationResult:
    """The result of `attriflow.evaluate`. A notebook displays it, and `print` shows it as text.

    The public members are `summary`, `verdicts`, `metrics`, `table` and `explanations`.
    """

    def __init__(self, measuring: Measuring, measurements: Measurements, statistics: Statistics) -> None:
        # It keeps no reference to the model, which can therefore be freed.
        self._values, self._declared, self._statistics = measurements.values, measurements.setting.declared, statistics
        self._explanations = measuring.explanations
        self._examples = [(record, measuring.classes_of(record)) for record in measuring.records]
        self._references, self._skipped, self._seed = measuring.references, measuring.skipped, measuring.seed

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every value of a metric: one row for each method, example and metric.

        Example:
            >>> result.metrics.query("method == 'omenn' and metric == 'comprehensiveness'")["value"]
        """
        return self._values.to_pandas().astype(dict.fromkeys(TEXT_COLUMNS, str))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The mean of each metric with its confidence interval, by method and class. The class `all` covers every
        example.

        Example:
            >>> result.summary.query("`class` == 'all'")[["method", "metric", "mean", "ci_low", "ci_high"]]
        """
        return self.table("summary")

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Whether each method beats all the controls, such as random scores, by each metric.

        Example:
            >>> result.verdicts.query("verdict == 'beats'")
        """
        return self.table("verdicts")

    def table(self, name: str) -> pd.DataFrame:
        """One of the tables that a study writes as a CSV file.

        Args:
            name: The table's name, such as `comparisons`, `slices` or `flags`.

        Returns:
            The table as a new data frame.

        Example:
            >>> result.table("comparisons").query("better != 'undecided'")
        """
        name = str(name).removesuffix(".csv")
        if name not in _TABLES:
            raise AttriflowError(f"This result has no table '{name}'. {suggest(name, _TABLES)}")
        frame = self._statistics.frame(name)
        return frame.mask(frame.eq("").fillna(False)).reset_index(drop=True)  # As a study's empty cells are read.

    def explanations(self, method: str | None = None) -> pd.DataFrame:
        """The explanations, with each example's text, label, metric values and reference marks.

        Args:
            method: Give only this method's explanations, by its name in the results. By default, those of all.

        Returns:
            A data frame with one row for each explanation, and the columns of a study's `explanations`.

        Example:
            >>> result.explanations(method="omenn").nsmallest(5, "comprehensiveness")[["text", "words", "scores"]]
        """
        if method is not None and method not in self._explanations:
            raise AttriflowError(f"This result has no method '{method}'. {suggest(method, self._explanations)}")
        rows = [
            explanation_row((DATASET, MODEL, self._seed, name, "main"), record, classes, explanation)
            for name in ([method] if method else self._explanations)
            for (record, classes), explanation in zip(self._examples, self._explanations[name], strict=True)
        ]
        records = {record.id: record for record, _ in self._examples}
        return with_metrics(with_marks(pd.DataFrame(rows, columns=COLUMNS), records, self._references), self.metrics)

    @cached_property
    def _account(self) -> tuple[str, pd.DataFrame, list[str]]:
        """A paragraph on which method is best, a table of methods by their main metrics, and any warnings."""
        frame = self._statistics.frame
        means = frame("summary").query("`class` == 'all'").set_index(["metric", "method"])
        verdicts = frame("verdicts").set_index(["metric", "method"])
        main_metrics = [table.metric for table in self._statistics.tables if table.is_main_metric]
        properties = [name for name, metric in self._declared.items() if metric.role in ("property", "check")]
        columns = {}
        shown = list(dict.fromkeys([*main_metrics, *(headlines(self._declared) or properties)]))
        for name in shown:
            metric, cells = self._declared[name], {}
            for method, row in means.loc[name].iterrows():
                cells[method] = [with_interval(row["mean"], row["ci_low"], row["ci_high"])]
                if row["n_as_random"]:
                    cells[method][0] += f" ({row['n_as_random']} as random)"
                if (name, method) in verdicts.index:
                    test = verdicts.loc[name, method]
                    cells[method].append(_VERDICTS_IN_WORDS.get(test["verdict"], f"no verdict: {test['flag']}"))
                elif metric.role == "check":
                    cells[method].append(metric.outcome(row["ci_low"], row["ci_high"]))
            direction = "" if metric.direction == "neither" else f" ({metric.direction} is better)"
            columns[metric.label_of(name) + direction] = {method: ", ".join(cell) for method, cell in cells.items()}
        answer, order = "No metric can rank the methods.", list(self._explanations)
        for name in main_metrics:
            conclusion = conclude(
                frame("summary"),
                frame("comparisons"),
                frame("verdicts"),
                name,
                self._declared[name].direction,
                alternatives=frame("alternatives"),
                robustness=frame("robustness"),
                ours=self._statistics.design.ours,
                tests_of_ours=frame("ours"),
            )
            answer = f"By {self._declared[name].label_of(name)}: {conclusion.text()}"
            order = list(dict.fromkeys([*conclusion.means, *order]))
        table = pd.DataFrame(columns).reindex(order).fillna("")
        table.index = [f"{method} (control)" if method in CONTROLS else method for method in order]
        warnings = self._warnings(shown)
        if means.loc[shown]["n_as_random"].any():
            warnings.append(_AS_RANDOM)
        return answer, table, warnings

    def _warnings(self, shown_metrics: list[str]) -> list[str]:
        warnings = [f"{method} is skipped. {reason}" for method, reason in self._skipped.items()]
        for method, explanations in self._explanations.items():
            caveats = dict.fromkeys(explanation.details.get("caveat") for explanation in explanations)
            warnings += [f"{method}: {caveat}" for caveat in caveats if caveat]
        flags = self.table("flags")
        flags = flags[flags["metric"].isna() | flags["metric"].isin(shown_metrics)]
        for flag in flags.drop_duplicates(["method", "flag"]).itertuples():
            subject = ", ".join(name for name in (flag.method, flag.metric) if isinstance(name, str))
            warnings.append(f"{subject}: {flag.message}" if subject else flag.message)
        return warnings

    def __repr__(self) -> str:
        answer, table, warnings = self._account
        means = [table.to_string(justify="left"), f"{len(self._examples)} inputs. {_KEY}"] if table.size else []
        return "\n\n".join([answer, *means, *warnings])

    def _repr_html_(self) -> str:
        answer, table, warnings = self._account
        template = templates().get_template("evaluation.html")
        return template.render(answer=answer, table=table, warnings=warnings, key=_KEY, count=len(self._examples))
