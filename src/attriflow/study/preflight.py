"""Finding what a study lacks, before any job starts."""

import os
from pathlib import Path

from attriflow.data.sources import FAKEDDIT_REMEDY
from attriflow.errors import first_line
from attriflow.models.hub import BUILT_LOCALLY
from attriflow.study.jobs import Job, Plan


def missing_files(plan: Plan) -> list[str]:
    problems = []
    for job in plan.upstream("report"):
        for key in ("path", "id", "adapter", "checkpoint"):
            value = job.local.get(key)
            if value and Path(value).is_absolute() and not Path(value).exists():
                owner = (
                    f"models.{job.at['model']}" if job.stage == "download_model" else f"datasets.{job.at['dataset']}"
                )
                owner += f".references.{job.at['reference']}" if "reference" in job.at else ""
                problems.append(f"'{owner}.{key}' names {value}, which does not exist. Correct the path.")
    return list(dict.fromkeys(problems))


def missing_access(plan: Plan) -> list[str]:
    """Manual downloads, keys and gated models, for the jobs that have not run yet. This asks the Hub."""
    problems: list[str | None] = []
    for job in plan.upstream("report"):
        if (plan.root / job.key).exists():
            continue
        if job.stage == "download_data":
            problems.append(_data_access(job))
        elif job.stage == "download_model":
            names = [name for name in (job.local["id"], job.local["adapter"]) if name and not Path(name).is_absolute()]
            problems += [_hub_access(name, "model") for name in names if not name.startswith(BUILT_LOCALLY)]
        elif job.stage == "label" and job.spec["endpoint"] and not os.environ.get(job.local["key_variable"]):
            problems.append(f"{job.spec['endpoint']} needs a key. Export it as {job.local['key_variable']}.")
    return list(dict.fromkeys(problem for problem in problems if problem))


def _data_access(job: Job) -> str | None:
    dataset = job.spec["dataset"]
    if dataset["source"] == "fakeddit":
        return FAKEDDIT_REMEDY
    return _hub_access(dataset["id"], "dataset") if dataset.get("id") else None


def _hub_access(name: str, kind: str) -> str | None:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    file = "config.json" if kind == "model" else ".gitattributes"
    try:
        if not isinstance(try_to_load_from_cache(name, file, repo_type=kind), str):
            get_hf_file_metadata(hf_hub_url(name, file, repo_type=kind), timeout=10)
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
