"""Choosing the studies that `status`, `report`, `export` and `runs` work on."""

from collections.abc import Iterator
from pathlib import Path

from attriflow.commands.run import default_config
from attriflow.limits import require_file
from attriflow.run.activity import launches
from attriflow.run.planning import plan_from
from attriflow.study.plan.study_plan import Plan


def plans_to_show(config: Path | None, rehearse: bool) -> Iterator[Plan]:
    """Yield the plan of this config's study, or without a config, those of all studies that were run in this folder.

    A study is planned as it was last run, with any `--config` values. `rehearse` chooses the rehearsals. If nothing has
    run, the plan is that of the config, or of the default config.
    """
    if config:
        require_file(config)
    past_launches = [launch for _, launch in launches(config) if all(file.exists() for file in launch.config_files)]
    chosen = [launch for launch in past_launches if bool(launch.overrides.get("rehearse")) == rehearse]
    if not chosen and not rehearse:
        chosen = past_launches  # Where there have only been rehearsals, the user can mean nothing else.
    for launch in chosen:
        yield plan_from(launch.config_files, launch.overrides)
    if not chosen:
        yield plan_from([config or default_config()], {"rehearse": rehearse})
