"""Which studies `status` and `report` speak of."""

from collections.abc import Iterator
from pathlib import Path

from attriflow.commands.run import default_config
from attriflow.data.readers.textfile import require_file
from attriflow.run.activity import launches
from attriflow.run.planning import plan_from
from attriflow.study.plan.jobs import Plan


def plans_to_show(config: Path | None, rehearse: bool) -> Iterator[Plan]:
    """A study is planned as it was last run, with any `--config`. Without a config, all that have been run here."""
    if config:
        require_file(config)
    found = [launch for _, launch in launches(config) if all(file.exists() for file in launch.config_files)]
    fitting = [launch for launch in found if bool(launch.overrides.get("rehearse")) == rehearse]
    # Where there have only been rehearsals, the user can mean nothing else.
    chosen = fitting or ([] if rehearse else found)
    for launch in chosen:
        yield plan_from(launch.config_files, launch.overrides)
    if not chosen:
        yield plan_from([config or default_config()], {"rehearse": rehearse})
