"""Choosing the studies that `status`, `report`, `export` and `runs` work on."""

from collections.abc import Iterator
from pathlib import Path

from attriflow.commands.run import default_config
from attriflow.limits import require_file
from attriflow.run.activity import launches
from attriflow.run.planning import plan_from
from attriflow.study.plan.study_plan import Plan


def plans_to_show(config: Path | None, rehearse: bool) -> Iterator[Plan]:
    """Yield the plan (the jobs to run) of this config's study, or without a config, of every study run in this folder.

    A study is planned as it was last run, with any `--config` values. `rehearse` chooses the rehearsals, which are
    trial runs on a few examples; they are also chosen if only they have run. If nothing has run, the plan is that of
    `config`, or of the default config.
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
