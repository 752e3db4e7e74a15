"""A method that runs under fewer seeds than the study, where the seed shifts all values far more than a method does."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from planted import declared

from attriflow.analysis.measured import Measurements, ModelSetup, StudyDesign
from attriflow.analysis.papers import Subjects
from attriflow.analysis.statistics import Statistics
from attriflow.analysis.tables import ANY_SEED, METRIC_COLUMNS, THESE_MODELS_ONLY
from attriflow.metrics.alternatives import Alternative

METRIC = "recall_at_10/gpt"
QUALITY = {"dmdintel": 2.0, "pca": 1.5, "costly": 1.0, "random": 0.0}


def frames(seed_effects, costly_seeds=1, planned_seeds=None):
    rng = np.random.default_rng(0)
    rows = [
        ("d", "m", seed, method, "main", f"e{example}", "a", "a", METRIC, quality + effect + rng.normal(0, 0.1))
        for seed, effect in enumerate(seed_effects)
        for method, quality in QUALITY.items()
        for example in range(50)
        if method != "costly" or seed < costly_seeds
    ]
    values = pa.Table.from_pandas(pd.DataFrame(rows, columns=METRIC_COLUMNS))
    methods = {name: name for name in QUALITY} | {"costly": "integrated_gradients"}
    design = StudyDesign(
        subjects=Subjects(model_ids={"m": "m"}, sources={"d": "table"}, methods=methods, scored_classes={}),
        **{name: {} for name in ("synthetic", "labels", "swept_models", "swept_methods", "repeats", "remedies")},
        is_rehearsal=False,
        illustrations=[],
        without_classes=[],
        ours="dmdintel",
        finetuned=["m"],
        method_seeds={"costly": list(range(planned_seeds or costly_seeds))},
    )
    setup = ModelSetup(
        dataset="d",
        model="m",
        declared={METRIC: declared(METRIC, role="headline")},
        choices={},
        alternatives=[Alternative(setting="rank_by", value="magnitude")],
        fault=None,
    )
    setup.choices = {METRIC: {"rank_by": "value"}}
    return Statistics(design, [Measurements(setup, values, [values], pd.DataFrame())]).frames()


@pytest.mark.parametrize("first_seeds_effect", [10, -10])
def test_it_is_compared_on_its_own_seeds_and_takes_nothing_from_the_others(first_seeds_effect):
    """Unpaired, `costly` would be the best method, or worse than random scores."""
    tables = frames([first_seeds_effect, 0, 0, 0, 0])
    summary = tables["summary"].query("`class` == 'all'").set_index("method")
    assert summary["n_seeds"].to_dict() == dict.fromkeys(QUALITY, 5) | {"costly": 1}
    assert summary["mean"]["dmdintel"] == pytest.approx(2 + first_seeds_effect / 5, abs=0.05)
    assert not summary["n_undefined"].any() and tables["flags"].empty

    verdict = tables["verdicts"].set_index("method").loc["costly"]
    assert verdict["verdict"] == "beats" and verdict["lead"] == pytest.approx(1, abs=0.05)
    against = tables["ours"].set_index("against").loc["costly"]
    assert against["verdict"] == "better" and against["lead"] == pytest.approx(1, abs=0.05)

    for name in ("main_table", "alternatives", "rank_stability"):
        ranks = tables[name].groupby("method")["rank"].first().dropna()
        assert ranks["dmdintel"] == 1 and ranks["pca"] == 2 and "costly" not in ranks
    assert list(tables["robustness"].query("about == 'winner'")["method"]) == ["dmdintel"]
    assert set(tables["seed_variance"]["method"]) == set(QUALITY) - {"costly"}


@pytest.mark.parametrize(("seeds", "reach"), [(2, THESE_MODELS_ONLY), (3, ANY_SEED)])
def test_a_result_that_rests_on_it_holds_only_as_widely_as_its_seeds_allow(seeds, reach):
    tables = frames([10, 0, 0, 0, 0], seeds)
    for name in ("summary", "verdicts", "comparisons", "ours", "main_table"):
        names_it = tables[name].eq("costly").any(axis=1)
        assert set(tables[name]["holds_for"][names_it]) == {reach}
        assert set(tables[name]["holds_for"][~names_it]) == {ANY_SEED}
    claim = tables["claims"].set_index("claim_id").loc["dmdintel-recall"]
    assert (claim["verdict"], claim["holds_for"]) == ("supported", reach)
    assert f"costly has only {seeds} of the 5 seeds" in claim["caveat"]
    assert set(tables["robustness"].query("about == 'claim'")["holds_for"]) == {reach}


def test_a_seed_that_it_should_have_and_lacks_is_still_left_out_for_all():
    summary = frames([10, 0, 0, 0, 0], 1, planned_seeds=2)["summary"].query("`class` == 'all'")
    assert summary.set_index("method")["n_seeds"].to_dict() == dict.fromkeys(QUALITY, 4) | {"costly": 1}
