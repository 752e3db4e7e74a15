"""Examples that belong together count as one piece of evidence, in every statistic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from planted import declared, noisy, table

from attriflow.analysis import checks
from attriflow.analysis.intervals import estimate
from attriflow.analysis.measured import Measurements, ModelSetup, StudyDesign
from attriflow.analysis.papers import Subjects
from attriflow.analysis.ranks import first_in_resamples
from attriflow.analysis.stability import EXAMPLE_COLUMNS
from attriflow.analysis.statistics import Statistics
from attriflow.analysis.tables import METRIC_COLUMNS
from attriflow.analysis.verdicts import against_controls

STORED = Path(__file__).with_name("clustered")


@pytest.mark.parametrize("outside", [*pd.read_csv(STORED / "intervals.csv").itertuples()], ids=lambda row: row.case)
def test_the_interval_equals_those_of_lmertest_and_estimatr(outside):
    """No case is clearly skewed, since we would then widen one side, and they would not."""
    values = pd.read_csv(STORED / "values.csv").query("case == @outside.case")
    cells = values.pivot(index="seed", columns="example", values="value").to_numpy()
    ours = estimate(cells, clusters=values.groupby("example")["cluster"].first().to_numpy())
    expected = outside.mean, outside.error, outside.df, outside.low, outside.high
    assert (ours.mean, ours.error, ours.df, ours.low, ours.high) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seeds", [1, 2, 4])
def test_copies_in_one_cluster_change_no_interval_and_no_p_value(seeds):
    rng = np.random.default_rng(seeds)
    cells = np.where(rng.random((seeds, 25)) < 0.1, np.nan, rng.lognormal(size=(seeds, 25)) - 1)
    once, copied = estimate(cells), estimate(np.tile(cells, 7), clusters=np.tile(range(25), 7))
    assert (copied.low, copied.high, copied.p_value) == pytest.approx((once.low, once.high, once.p_value))
    assert (copied.n_clusters, copied.n_examples) == (once.n_examples, 7 * once.n_examples)


@pytest.mark.parametrize("seeds", [1, 5])
def test_unequal_clusters_with_missing_values_are_covered(seeds):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        clusters = np.repeat(range(25), rng.geometric(0.2, 25))
        cells = rng.normal(size=25)[clusters] + rng.normal(size=(seeds, len(clusters)))
        cells += 0.3 * (seeds > 1) * rng.normal(size=(seeds, 1))
        interval = estimate(np.where(rng.random(cells.shape) < 0.2, np.nan, cells), clusters=clusters)
        covered.append(interval.low <= 0 <= interval.high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_one_cluster_gives_a_mean_and_no_interval():
    alone = estimate(np.arange(6.0).reshape(3, 2), clusters=np.zeros(2, int))
    assert alone.mean == 2.5 and np.isnan([alone.low, alone.high, alone.p_value]).all()


def test_nine_clusters_are_too_few_however_many_examples_they_have():
    values = noisy(np.random.default_rng(0), {"a": 9, "random": 0}, examples=90)
    for count, verdict in ((9, "no verdict"), (10, "beats")):
        assert (
            against_controls([table(values, clusters=np.arange(90) % count)], ["random"])["verdict"].item() == verdict
        )


def test_right_answers_that_come_in_clusters_do_not_show_a_model_to_beat_chance():
    labels = ["no", "yes"] * 50
    predicted = [label if number < 70 else "other" for number, label in enumerate(labels)]
    faults = [
        checks.model_fault([checks.Answers(0, 2, labels, predicted, np.arange(100), clusters=clusters)])
        for clusters in (None, np.arange(100) % 10, np.arange(100) // 10)
    ]
    assert [fault and fault[0] for fault in faults] == [None, None, "at chance"]


def test_resamples_draw_whole_clusters():
    merits = np.random.default_rng(0).normal(size=(2, 1, 12))
    copied = first_in_resamples(np.tile(merits, 10), np.tile(range(12), 10))
    np.testing.assert_allclose(copied, first_in_resamples(merits))


def study_frames(values_by_model, clusters=None, finetuned=()):
    """A study's tables, from (seeds, examples) for each model, metric and method. `first` is the main metric."""
    design = StudyDesign(
        subjects=Subjects(dict.fromkeys(values_by_model, ""), {"d": "table"}, {"a": "a", "random": "random"}),
        **{name: [] for name in ("illustrations", "without_classes")},
        **{name: {} for name in ("synthetic", "labels", "swept_models", "swept_methods", "repeats", "remedies")},
        is_rehearsal=False,
        ours="a",
        clusters={"d": clusters or {}},
        finetuned=list(finetuned),
    )
    statistics = Statistics(design)
    for model, by_metric in values_by_model.items():
        rows = [
            ("d", model, seed, method, "main", f"e{example}", "x", "x", metric, value)
            for metric, by_method in by_metric.items()
            for method, cells in by_method.items()
            for (seed, example), value in np.ndenumerate(cells)
        ]
        metrics = {name: declared(name, lead=int(name == "first")) for name in by_metric}
        setting = ModelSetup(dataset="d", model=model, declared=metrics, choices={}, alternatives=[], fault=None)
        values = pa.Table.from_pandas(pd.DataFrame(rows, columns=METRIC_COLUMNS))
        statistics.add(Measurements(setting, values, [], pd.DataFrame(columns=EXAMPLE_COLUMNS)))
    return statistics.frames()


def test_every_table_of_a_study_counts_clusters():
    values = noisy(np.random.default_rng(0), {"a": 0.3, "random": 0}, examples=20)
    copied = {method: np.repeat(cells, 5, axis=1) for method, cells in values.items()}
    once = study_frames({"m": {"first": values}})
    grouped = study_frames({"m": {"first": copied}}, {f"e{number}": number // 5 for number in range(100)})
    for name in ("summary", "verdicts", "comparisons", "main_table", "ours"):
        columns = ["ci_low", "ci_high", "n_clusters"]
        pd.testing.assert_frame_equal(grouped[name][columns], once[name][columns])
    (single,), (clustered,) = (frames["verdicts"].itertuples() for frames in (once, grouped))
    assert clustered.clusters_needed == single.examples_needed
    assert clustered.examples_needed == pytest.approx(5 * single.examples_needed, rel=0.1)
    assert len(grouped["clusters"]) == 100 and once["clusters"].empty


def test_a_metric_is_corrected_over_all_models_and_a_verdict_says_how_far_it_reaches():
    rng, seeds = np.random.default_rng(0), {"as_it_is": 1, "one": 1, "two": 2, "three": 3}
    values = {
        model: {metric: noisy(rng, {"a": 1, "random": 0}, count) for metric in ("first", "second")}
        for model, count in seeds.items()
    }
    frames = study_frames(values, finetuned=["one", "two", "three"])
    for _, verdicts in frames["verdicts"].groupby("metric"):
        assert set(verdicts["n_tests"]) == {8}  # On each model, `a` is tested as a method and as ours.
        assert verdicts["p_adjusted"].min() == pytest.approx(8 * verdicts["p_value"].min(), abs=0, rel=1e-9)
    only_these = "these trained models only"
    expected = {"as_it_is": "this model", "one": only_these, "two": only_these, "three": "any training seed"}
    for name in ("summary", "verdicts", "comparisons", "main_table", "ours"):
        assert dict(frames[name][["model", "holds_for"]].to_numpy()) == expected
