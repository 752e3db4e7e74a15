"""Finding what a study lacks, before any job starts."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from attriflow.cache.freshness import Freshness
from attriflow.data.references import gpt, replies
from attriflow.errors import first_line
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.jobs import Job, Plan
from attriflow.study.plan.model_files import incomplete_models

_TRY_DEVICE = """
import sys
from attriflow.errors import AttriflowError
from attriflow.models.running.devices import pick_device
try:
    pick_device(sys.argv[1])
except AttriflowError as error:
    print(error)
"""


def missing_files(plan: Plan) -> list[str]:
    files = {key: path for job in plan.upstream("report") for key, path in job.files.items()}
    return [
        f"'{key}' names {path}, which does not exist. Correct the path."
        for key, path in files.items()
        if not Path(path).exists()
    ]


def missing_access(plan: Plan, state: Freshness, jobs: Sequence[Job]) -> list[str]:
    """The keys, tokens, Hub repositories and models' files that these jobs lack. This asks the Hub."""
    problems: list[str | None] = [*incomplete_models(plan, jobs)]
    repositories: list[tuple[str | None, str, str | None]] = []
    for job in jobs:
        match settings := job.settings:
            case stages.DownloadDataSettings():
                repositories.append((settings.dataset.id or settings.dataset.origin.hub_id, "dataset", None))
            case stages.DownloadModelSettings():
                model = settings.model
                repositories += [(model.id, "model", model.revision), (model.adapter, "model", None)]
            case stages.DownloadTokenizerSettings():
                repositories.append((settings.model, "model", None))
            case stages.LabelSettings() if settings.is_paid and requests_left(plan, state, job) != 0:
                problems.append(replies.of_study(plan.root, settings.reference).missing_key())
    for name, kind, revision in dict.fromkeys(repositories):
        if name and not Path(name).is_absolute() and not name.startswith(BUILT_LOCALLY):
            problems.append(_hub_access(name, kind, revision))
    return list(dict.fromkeys(problem for problem in problems if problem))


def requests_left(plan: Plan, state: Freshness, job: Job) -> int | None:
    """How many requests of this labelling job have no stored reply. None until its texts are drawn."""
    if (test := state.current.get(str(job.needs["test"]))) is None:
        return None
    stored = replies.of_study(plan.root, plan.settings(job.key, stages.LabelSettings).reference)
    return len(gpt.unanswered(test.examples(), test.read("split.json")["labels"], stored))


def missing_device(device: str) -> str | None:
    """Torch is asked in a process of its own, since planning does without it."""
    if not device.startswith("cuda"):
        return None
    problem = subprocess.run([sys.executable, "-P", "-c", _TRY_DEVICE, device], capture_output=True, text=True).stdout
    return f"{problem.strip()} On a cluster, `attriflow launch` sends the jobs to SLURM." if problem.strip() else None


def _hub_access(name: str, kind: str, revision: str | None) -> str | None:
    from huggingface_hub import auth_check, errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        if kind == "dataset":
            auth_check(name, repo_type=kind)
            return None
        cached = (try_to_load_from_cache(name, f, revision=revision) for f in ("config.json", "adapter_config.json"))
        if not any(isinstance(path, str) for path in cached):
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=10)
    except errors.GatedRepoError:
        return f"The {kind} '{name}' is gated. Accept its licence on the Hub, then run `hf auth login` or set HF_TOKEN."
    except errors.RemoteEntryNotFoundError:
        return None  # The repository is there; an adapter has no config.json.
    except Exception as error:
        return (
            f"The {kind} '{name}' cannot be reached ({first_line(error)}). Check its id and the network; "
            "a gated or private one also needs `hf auth login` or HF_TOKEN."
        )
    return None
