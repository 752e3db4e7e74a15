"""Finding a model's files, on disk or on the Hub."""

from pathlib import Path
from typing import Any

from attriflow.errors import AttriflowError, first_line
from attriflow.files import read_json

BUILT_LOCALLY = ("timm:", "torchvision:")
"""Prefixes of ids that name an architecture, whose weights come from a checkpoint."""
_SIDE_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


def locate(name: str | Path, revision: str | None = None, *, with_code: bool = False) -> Path:
    """The folder that holds the model, downloaded if need be. Pickled weights are never fetched."""
    from huggingface_hub import errors, snapshot_download

    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if isinstance(name, Path) or name.startswith(("/", ".", "~")) or name.count("/") > 1 or folder.exists():
        raise AttriflowError(f"{name} is not a folder. Give a model's folder or a Hub id.")
    if revision and (pinned := _pinned_snapshot(name, revision)):
        return pinned
    try:
        patterns = [*_SIDE_FILES, "*model*.safetensors", *(["*.py"] if with_code else [])]
        wanted: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
        return Path(snapshot_download(name, revision=revision, tqdm_class=_quiet_bar(), **wanted))
    except errors.GatedRepoError:
        raise AttriflowError(f"'{name}' is gated. Accept its licence on the Hub and run `hf auth login`.") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise AttriflowError(
            f"There is no folder or Hub model '{name}'{f' at {revision}' if revision else ''}. "
            "Check the spelling, or run `hf auth login` if it is private."
        ) from None
    except Exception as error:
        raise AttriflowError(
            f"Cannot download the model '{name}' ({first_line(error)}). "
            "Check its id and the network, or give the folder of a local copy."
        ) from None


def _quiet_bar() -> Any:
    """A progress bar that shows only if the download takes a while."""
    from huggingface_hub.utils import tqdm

    class Delayed(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "delay": 2})

    return Delayed


def _pinned_snapshot(name: str, revision: str) -> Path | None:
    """A commit never changes, so a whole cached copy of it needs no network."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    if not isinstance(config, str) or (folder := Path(config).parent).name != revision:
        return None
    index = folder / "model.safetensors.index.json"
    weights = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return folder if all((folder / file).exists() for file in weights) else None


def revision_of(folder: Path) -> str | None:
    return folder.name if folder.parent.name == "snapshots" else None
