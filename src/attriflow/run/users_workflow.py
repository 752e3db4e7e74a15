"""How our Snakefile is being used: alone, or in a user's workflow through `module` or `include`.

This reads Snakemake's private record of the `module` statement, which it calls a modifier.
"""

from pathlib import Path

from snakemake.common.configfile import load_configfile
from snakemake.workflow import Workflow

from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.registry import Options
from attriflow.run import workflow_folder
from attriflow.run.slurm.settings import MAY_FIT
from attriflow.run.study_source import (
    StudySource,
    default_config,
    find_source,
    holds_study,
    refuse_misspelt_keys,
)

_MODULE_LEVEL = 1
_WORKFLOW_LEVEL = 3
"""Snakemake's ranks for a pathvar that a `module` statement sets, and one that a Snakefile sets. The lower wins."""


def is_whole_workflow(workflow: Workflow) -> bool:
    """Whether Snakemake was started on one of our two Snakefiles, and not on a user's. Call it from our Snakefile."""
    folder = _top_folder(workflow)
    our_snakefiles = [(folder / name).resolve() for name in ("Snakefile", "workflow/Snakefile")]
    return workflow.modifier.is_main_snakefile() and Path(workflow.main_snakefile).resolve() in our_snakefiles


def given_config(workflow: Workflow) -> Options:
    """The config of the `module` statement. If there is none, the config of the main Snakefile."""
    return plain(workflow.config if _has_module_config(workflow) else workflow.modifier_stack[0].globals["config"])


def study_source(workflow: Workflow) -> StudySource:
    """Find the files and values of the study that our Snakefile is given, or else those of the default study."""
    config, is_shared = given_config(workflow), not is_whole_workflow(workflow)
    if is_shared:
        refuse_misspelt_keys(config)
    source = find_source(config, _loaded_files(workflow), allows_users_keys=is_shared)
    command_line = workflow.config_settings
    set_in_snakefile = {key: value for key, value in config.items() if key not in command_line.config}
    names_files = source.files or command_line.configfiles
    if names_files or _has_module_config(workflow) or holds_study(set_in_snakefile):
        return source
    return StudySource([default_config(_top_folder(workflow))], source.overrides)


def require_plain_import(workflow: Workflow, study_folder: str) -> None:
    """Refuse a `module` or `use rule` statement that would move the study's files, or leave out its base rules."""
    modifier, levels = workflow.modifier, workflow.pathvars.level
    paths = [f"{folder}/report" for folder in ("<study>", study_folder)]
    has_prefix = any(modifier.path_modifier.replace_prefix(path) != path for path in paths)
    if has_prefix or levels["results"] <= _MODULE_LEVEL:
        raise AttriflowError(
            f"attriflow keeps this study in {study_folder}, where its commands look for it. Remove 'prefix', "
            "'replace_prefix' or the pathvar 'results' from its module. The study's 'name' chooses the folder below "
            "results/, and Snakemake's --directory chooses where that is."
        )
    if levels.get("study", _WORKFLOW_LEVEL) < _WORKFLOW_LEVEL:
        raise AttriflowError("The pathvar 'study' is attriflow's name for the study's folder. Rename yours.")
    if not all(map(modifier.avail_rulename, ("_job", "_model_job"))):
        raise AttriflowError(
            "attriflow's rules need each other, so take them all first, with `use rule * from` its module. "
            "A later `use rule` may change one of them."
        )


def size_renamed_rules(workflow: Workflow) -> None:
    """Apply our SLURM profile's sizes to rules that `use rule * ... as` has renamed, or they would get no GPU."""
    settings = workflow.resource_settings
    is_our_profile = MAY_FIT.format("runtime") in settings._parsed_default_resources
    if is_our_profile:
        sizes = settings._parsed_overwrite_resources
        for rule, resources in list(sizes.items()):
            sizes.setdefault(workflow.modifier.modify_rulename(rule), resources)


def _has_module_config(workflow: Workflow) -> bool:
    return workflow.modifier.skip_configfile


def _top_folder(workflow: Workflow) -> Path:
    """The folder that holds `workflow/` and `config/`: the running Snakefile's, or for a remote one the package's."""
    folder = Path(workflow.current_basedir.get_path_or_uri(secret_free=True))
    return folder.parent if folder.is_dir() else workflow_folder()


def _loaded_files(workflow: Workflow) -> dict[Path, Options]:
    """Snakemake's config files with their content, in the order in which they override each other."""
    on_command_line = list(workflow.config_settings.configfiles)
    in_directives = [Path(file).absolute() for file in workflow.configfiles[len(on_command_line) :]]
    files = [*(file for file in in_directives if file not in on_command_line), *on_command_line]
    # Only Snakemake can read a file that is a template.
    return {file: plain(load_configfile(file)) for file in files if b"__use_yte__" not in file.read_bytes()}
