"""Comparing two studies, whose values are planted."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from studies import write_record

import attriflow
from attriflow import cli
from attriflow.analysis.summary import summarise
from attriflow.analysis.tables import METRIC_COLUMNS, split_tables
from attriflow.analysis.verdicts import against_controls
from attriflow.cache.provenance import hash_outputs, read_provenance
from attriflow.declarations.metric import Metric
from attriflow.report.csv_files import write_csv
from attriflow.results.comparing import table
from attriflow.results.comparing.comparison import Comparison
from attriflow.results.comparing.matching import ComparedStudy, Matches
from attriflow.results.comparing.means import compare_means
from attriflow.results.origins import Origins

SCORE = {"score": Metric(name="score", label="Score", direction="higher", description="")}


@pytest.fixture(scope="module")
def aggregate_record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aggregate")
    write_record(folder, stage="aggregate")
    return read_provenance(folder)


@pytest.fixture
def kept(tmp_path, aggregate_record):
    numbers = count()

    def kept(values, texts=None, seeds=None, dataset="d", ids="r{}", clusters=(), with_verdicts=True, **config):
        """`values` has each method's (seeds, examples), and `texts` says which text each example is."""
        (folder := tmp_path / str(next(numbers))).mkdir()
        rows = [
            (dataset, "m", (seeds or range(99))[seed], method, "main", ids.format(at), "x", "x", "score", value)
            for method, cells in values.items()
            for (seed, at), value in np.ndenumerate(cells)
        ]
        (frame := pd.DataFrame(rows, columns=METRIC_COLUMNS)).to_parquet(folder / "metrics.parquet")
        tables = list(split_tables(frame, SCORE))
        write_csv(summarise(tables), folder / "summary.csv")
        if with_verdicts:
            write_csv(against_controls(tables, ["random"]), folder / "verdicts.csv")
        if len(clusters):
            members = [(dataset, ids.format(at), cluster) for at, cluster in enumerate(clusters)]
            write_csv(pd.DataFrame(members, columns=["dataset", "example_id", "cluster"]), folder / "clusters.csv")
        texts = range(frame["example_id"].nunique()) if texts is None else texts
        study = {"datasets": {dataset: {"source": "vader_amazon"}}, "models": {"m": {"id": "org/m"}}} | config
        Origins(
            config=study,
            jobs={"aggregate": aggregate_record},
            examples={dataset: {ids.format(at): f"text {text}" for at, text in enumerate(texts)}},
            metrics={dataset: SCORE},
            files=hash_outputs(folder),
        ).save(folder)
        return attriflow.load_study(folder)

    return kept


def noise(seed, shape=(1, 40)):
    return np.random.default_rng(seed).normal(size=shape)


def means(first, second):
    """A comparison's means, without the cost of its other parts."""
    a, b = ComparedStudy(first, "A"), ComparedStudy(second, "B")
    return compare_means(a, b, Matches.between(a, b))


def said(comparison):
    return "\n".join(comparison.lines(40))


def test_the_same_texts_pair_under_other_ids_in_another_order_and_another_name(kept):
    first = kept({"a": noise(0), "random": noise(1)})
    second = kept({"a": noise(0)[:, ::-1], "random": noise(1)[:, ::-1]}, range(39, -1, -1), dataset="e", ids="x{}")
    comparison = Comparison(first, second)
    assert comparison.is_equal and "The dataset 'd' is compared with 'e'" in said(comparison)


def test_a_small_steady_shift_is_found_by_pairing_and_changes_the_leader_and_a_verdict(kept):
    hard, shifted = 10 * noise(0), 0.1 * noise(3) + 0.5
    before = {"a": hard + 0.1 * noise(1), "b": hard + 0.1 * noise(2) + 0.2, "random": hard + 0.1 * noise(1) + 0.1}
    after = before | {"a": before["a"] + shifted}
    comparison = Comparison(kept(before), kept(after, evaluation={"rank_by": "magnitude"}))
    rows, text = comparison.means.set_index("method"), said(comparison)
    assert rows["change"].to_dict() == {"a": "moved", "b": "equal", "random": "equal"}
    assert rows.loc["a", "p_value"] == pytest.approx(stats.ttest_1samp(shifted[0], 0).pvalue, rel=1e-6, abs=0)
    assert "d, m, score: b -> a" in text and "d, m, score, a: worse -> beats" in text
    assert 'evaluation.rank_by: "value" -> "magnitude"' in text and "noise of training is not allowed for" in text


def test_noise_is_measured_over_clusters_even_if_only_one_study_knows_them(kept):
    by_cluster, clusters = noise(1, 50) + 0.2, np.repeat(range(50), 4)
    before = noise(0, (1, 200))
    old, new = (
        kept({"a": before}, ids="{:03}"),
        kept({"a": before + by_cluster[clusters]}, ids="{:03}", clusters=clusters),
    )
    for pair in ((old, new), (new, old)):
        assert means(*pair)["p_value"][0] == pytest.approx(stats.ttest_1samp(by_cluster, 0).pvalue)


def test_without_a_shared_example_it_says_so_and_does_not_pair_equal_ids(kept):
    old, new = noise(0), noise(1) + 2
    comparison = Comparison(kept({"a": old}), kept({"a": new}, range(100, 140)))
    (row,) = comparison.means.itertuples()
    assert "no test example is the same" in said(comparison) and (row.change, row.paired) == ("moved", False)
    assert row.p_value == pytest.approx(stats.ttest_ind(new[0], old[0], equal_var=False).pvalue, rel=1e-6, abs=0)


def test_more_examples_or_another_method_are_not_equal_though_the_rest_is(kept):
    values = noise(0)
    more = Comparison(kept({"a": values[:, :20]}), kept({"a": values}))
    assert not more.is_equal and "1 are equal on the examples and seeds that both have" in said(more)
    added = Comparison(kept({"a": values}), kept({"a": values, "b": noise(1)}))
    assert not added.is_equal and "1 are only in B" in said(added)


def test_other_seeds_of_the_same_study_seldom_seem_to_move(kept):
    rng, alarms = np.random.default_rng(0), 0
    by_example = rng.normal(size=(6, 1, 20))
    for _ in range(30):
        first, second = (
            kept(
                dict(zip("abcdef", by_example + rng.normal(size=(6, 5, 1)) + rng.normal(size=(6, 5, 20)), strict=True)),
                seeds=seeds,
                with_verdicts=False,
            )
            for seeds in (range(5), range(5, 10))
        )
        alarms += (means(first, second)["change"] == "moved").any()
    assert alarms <= 4


@pytest.mark.parametrize("as_table", [False, True])
def test_the_command_exits_with_1_where_the_results_disagree(kept, tmp_path, capsys, as_table):
    values = {"random": noise(0), "a": noise(1) + 2}
    first = kept(values)
    write_csv(table.results_table(first), tmp_path / "kept.csv")

    def status(other):
        return cli.main(["compare", str(tmp_path / "kept.csv" if as_table else first._root), str(other._root)])

    assert status(kept(values)) == 0
    assert status(kept(values | {"a": values["a"] + 0.01 * (noise(2) - noise(2).mean())})) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("The two agree")
    assert status(kept(values | {"a": values["a"] + 3})) == 1
    assert capsys.readouterr().out.splitlines()[-1].startswith("The two do not agree: 1 of the")
    assert status(kept(values, texts=range(100, 140))) == 1
    assert status(kept({"random": noise(0)})) == 1
    assert status(kept({"other": noise(0)})) == 1


def test_changes_in_too_few_examples_for_a_test_are_no_agreement(kept):
    few = noise(0, (1, 4))
    assert Comparison(kept({"a": few}), kept({"a": few + 1})).disagreements()


@pytest.mark.parametrize(
    ("second", "sentence"),
    [
        ({"cpu_capability": "AVX2"}, "a possible cause: Xeon, AVX512, 1 thread -> Xeon, AVX2, 1 thread."),
        ({"device": "H100"}, "a possible cause: Xeon, AVX512, 1 thread -> H100."),
        ({"cpu_capability": None}, "a possible cause: an older record does not say"),
        ({}, "other hardware is not the likely cause"),
        ({"processor": "EPYC", "outputs": {"adapter.safetensors": "1"}}, None),
    ],
)
def test_other_hardware_is_named_where_trained_weights_differ(kept, second, sentence):
    studies = kept({"a": noise(0)}), kept({"a": noise(0)})
    training = {"stage": "finetune", "dataset": "d", "model": "m", "seed": 0}
    training |= {"device": "cpu", "processor": "Xeon", "cpu_capability": "AVX512"}
    for study, weights, changes in zip(studies, "12", ({}, second), strict=True):
        fields = training | {"outputs": {"adapter.safetensors": weights}} | changes
        study._origins.jobs["model"] = study._origins.jobs["aggregate"].model_copy(update=fields)
    text = said(Comparison(*studies))
    assert sentence in text if sentence else "cause" not in text


def agreement(a, b, tmp_path):
    """Through the first study's small table, as a file."""
    write_csv(table.results_table(a), tmp_path / "kept.csv")
    return table.agreement(table.read_table(tmp_path / "kept.csv"), table.results_table(b))


def test_a_table_of_results_tells_equal_close_and_other_runs_apart(kept, tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 1, 60))
    values = {"random": noise[0], "=ours": noise[1] + 2}
    first = kept(values)

    def against(change=0, **settings):
        return agreement(first, kept(values | {"=ours": values["=ours"] + change}, **settings), tmp_path)

    assert against()[1] == "The two agree: all 2 means are equal; the verdicts are the same."
    assert against(0.01)[1].startswith("The two agree: 1 of the 2 means differ, within their intervals;")
    parts, outcome, *_ = against(-2)
    assert outcome == "The two do not agree: 1 of the 2 means are too far apart."
    assert parts["Verdicts against the controls"] == ["d, m, score, =ours: beats -> unclear"]
    assert against(texts=range(1, 61))[1] == "The two do not agree: they rest on other examples."
    ours = table.results_table(first)
    for edit in ({"verdict": "worse"}, {"verdict": "unclear"}, {"robustness": "weakens"}, {"n_seeds": 5}):
        assert "do not agree" in table.agreement(ours.assign(**edit), ours)[1]
    assert table.agreement(ours.assign(model_id="other"), ours)[1] == "The two do not agree: they explain other models."
    rounded = table.agreement(ours.round(2).replace("beats", "unclear"), ours)[1]
    assert rounded.startswith("The two agree only in part") and "1 of the verdicts differ" in rounded
    parts, outcome, *_ = agreement(kept(values | {"more": noise[1]}), first, tmp_path)
    assert parts["Only in A"] == ["d, m, score, more"] and outcome.startswith("The two agree only in part")
    assert "only controls in common" in agreement(first, kept({"random": noise[0]}), tmp_path)[1]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows.assign(mean="high"), "line 2: 'mean' holds 'high'"),
        (lambda rows: rows.assign(mean=99), "line 2: the mean .* outside its own interval"),
        (lambda rows: rows.assign(mean=None), "line 2: the mean is missing"),
        (lambda rows: rows.drop(columns="examples_hash"), "examples_hash"),
        (lambda rows: pd.concat([rows, rows]), "one row for each mean"),
    ],
)
def test_a_damaged_table_of_results_is_refused(kept, tmp_path, edit, message):
    write_csv(edit(table.results_table(kept({"random": np.arange(12.0)[None]}))), tmp_path / "kept.csv")
    with pytest.raises(attriflow.AttriflowError, match=message):
        table.read_table(tmp_path / "kept.csv")
