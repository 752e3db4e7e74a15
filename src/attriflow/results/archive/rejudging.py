"""What today's statistics say about an archive that a release with other statistics made."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from attriflow.analysis.tables import JUDGED_ROLES, THESE_MODELS_ONLY
from attriflow.declarations.metric import Metric, declaration
from attriflow.metrics import quantus_catalogue
from attriflow.metrics.registry import METRICS
from attriflow.report.content import listed
from attriflow.report.exports import read_csv
from attriflow.results.archive.values import Described, statistics_of
from attriflow.results.origins import Origins

_PLACE = ["dataset", "model", "metric"]
_VERDICTS = {
    "verdicts": ("against the controls", ["method"], "verdict"),
    "comparisons": ("as a pair", ["method_a", "method_b", "variant_b"], "better"),
    "ours": ("ours against a rival", ["against"], "verdict"),
    "sweeps": ("in a sweep", ["swept", "method", "value"], "verdict"),
    "claims": ("a paper's claim", ["claim_id", "method", "class"], "verdict"),
}
"""For each table that has verdicts: what they are about, the further columns that name a row, and the verdict's."""


def under_todays_rules(folder: Path, origins: Origins) -> list[str]:
    """Lines that name each verdict that would change, and what the archive holds too little to say."""
    described = Described.read(folder)
    knows_clusters = "clusters" in described.design.model_fields_set
    described.design.finetuned = sorted({job.model for job in origins.jobs.values() if job.stage == "finetune"})
    for setting in described.settings:
        setting.declared = {name: _with_todays_role(name, metric) for name, metric in setting.declared.items()}
    today = statistics_of(folder, described).frames()
    changes = [line for name in _VERDICTS for line in _changes(name, read_csv(folder / f"{name}.csv"), today[name])]
    lines = [f"Today's rules would change {len(changes):,} of its verdicts:", *(f"  {line}" for line in changes)]
    lines = lines if changes else ["Today's rules would change none of its verdicts."]
    if models := list(today["verdicts"].query("holds_for == @THESE_MODELS_ONLY")["model"].unique()):
        reach = f"they hold for {THESE_MODELS_ONLY}"
        lines.append(f"With fewer than three seeds, wins on {listed(models)} would get no star: {reach}.")
    if not knows_clusters:
        lines.append(
            "A new run may change more. It counts clusters, leaves out copies and texts of the training data, and has "
            "more controls for images. The archive holds too little to try those."
        )
    return lines


def _with_todays_role(name: str, stored: Metric) -> Metric:
    """A built-in metric that no longer gives verdicts gives none here either."""
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    current = declaration(name, [*built_in, *quantus_catalogue.declared_metrics()])
    return stored.model_copy(update={"role": current.role}) if current and current.role not in JUDGED_ROLES else stored


def _changes(name: str, stored: pd.DataFrame, today: pd.DataFrame) -> Iterator[str]:
    about, naming, column = _VERDICTS[name]
    keys = [*_PLACE, *naming]
    old, new = (table[[*keys, column]].astype(object).fillna("") for table in (stored, today))
    both = old.merge(new, "left", keys, suffixes=("_old", "_new")).fillna("no verdict")
    for *place, before, after in both.itertuples(index=False):
        if before and before != after and before != "not tested":
            named = ", ".join(str(part) for part in place if part not in ("", "main", "all"))
            yield f"{named} ({about}): {before} -> {after}"
