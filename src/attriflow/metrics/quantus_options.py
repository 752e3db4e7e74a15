"""Checking a Quantus metric's options before the study starts, and turning them into Quantus's arguments.

These options change what a metric measures:

- `perturb_baseline`: What replaces a value: `zero` (in the model's input), `minimum` (the image's own; Quantus calls it
  `black`), a number, `white`, `mean` or `uniform`. The default is Quantus's own for the metric.
- `order: lerf`: `RegionPerturbation` replaces the worst patches first. It is then named `region_perturbation_lerf`, and
  lower is better. `order: random` does not read the map, and is refused.
- `abs: true`: Signs are dropped, so a map ties with its negative. Metrics that need absolute scores, such as
  `Sparseness`, refuse `abs: false`.
- `return_auc_per_sample: true`: `PixelFlipping` gives the area under its curve, and not the mean. Lower is still
  better.
"""

import math
from collections.abc import Mapping
from copy import deepcopy

from attriflow.errors import AttriflowError, suggest
from attriflow.metrics.quantus_catalogue import offered_metric

_BASELINES: dict[str, float | str] = {"zero": 0.0, "minimum": "black"}
_BASELINES |= {name: name for name in ("black", "white", "mean", "uniform")}
# With one image there is nothing to aggregate, and we average over layers ourselves.
_FIXED = {"return_aggregate": False, "return_average_correlation": False, "return_sample_correlation": None}


def written_baseline(options: Mapping[str, object]) -> object:
    """The `perturb_baseline` in a metric's options, at the top level or in `perturb_func_kwargs`. None if they have
    none.
    """
    nested = options.get("perturb_func_kwargs")
    return options.get("perturb_baseline", nested.get("perturb_baseline") if isinstance(nested, dict) else None)


def checked_arguments(metric: str, options: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, object]:
    """Check a user's options for a Quantus metric, and turn them into the arguments of its constructor.

    `defaults` holds the constructor's parameters with their default values.
    """
    for name, value in options.items():
        if name not in defaults:
            raise AttriflowError(f"Quantus's {metric} has no argument '{name}'. {suggest(name, defaults)}")
        if remedy := _remedy(metric, name, value, defaults[name]):
            raise AttriflowError(f"Quantus's {metric} cannot work with '{name}: {value}'. {remedy}")
    quiet = {"disable_warnings": True}
    # EfficientMPRT writes into the mapping that it is given.
    options = deepcopy(dict(options))
    # A baseline that stayed in `perturb_func_kwargs` would silently override an alternative's baseline.
    nested = options.get("perturb_func_kwargs")
    if isinstance(nested, dict) and "perturb_baseline" in nested:
        return checked_arguments(metric, {"perturb_baseline": nested.pop("perturb_baseline")} | options, defaults)
    arguments = {name: value for name, value in (quiet | options | _FIXED).items() if name in defaults}
    baseline = arguments.get("perturb_baseline")
    if isinstance(baseline, str):
        arguments["perturb_baseline"] = _BASELINES[baseline.lower()]
    return arguments


def _remedy(metric: str, name: str, value: object, default: object) -> str | None:
    """Say what to write instead, if this option's value would fail in a job or give a meaningless number. Else None."""
    needs = offered_metric(metric).needs
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if name in needs and value != needs[name]:
        return f"Its number means something only with {str(needs[name]).lower()}. Remove that option."
    if name == "perturb_baseline":
        is_known = is_number or str(value).lower() in _BASELINES
        return None if is_known else f"Write a number, or one of: {', '.join(_BASELINES)}."
    if name == "order" and str(value).lower() not in ("morf", "lerf"):
        return "Only morf (best first) and lerf (worst first) read the map. Write one of them."
    if name == "percentages" and value is not None:
        shares = value if isinstance(value, list | tuple) else []
        are_percent = shares and all(isinstance(share, int | float) and 1 <= share <= 99 for share in shares)
        return None if are_percent else "Write a list of numbers from 1 to 99."
    if name.endswith("_func") or name.startswith("norm_"):
        return None if value is None or callable(value) else "It takes a Python function. Remove that option."
    if isinstance(default, bool):
        return None if value in (True, False) else "Write true or false."
    if isinstance(default, int) and name != "seed":
        # Any two points correlate perfectly.
        least = 3 if name == "nr_runs" else 1
        return None if isinstance(value, int) and value >= least else f"Write a whole number of at least {least}."
    if isinstance(default, float) and not is_number:
        return "Write a number, such as 0.001."
    return None
