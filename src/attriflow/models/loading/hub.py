"""Finding a model's files, on disk or on the Hub."""

from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.errors import AttriflowError, first_line
from attriflow.files import read_json

if TYPE_CHECKING:
    from huggingface_hub.utils import tqdm

BUILT_LOCALLY = ("timm:", "torchvision:")
"""The prefixes of model ids that name an architecture and not a download. Its weights come from a checkpoint file or
from training."""
_SIDE_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_NOT_NEEDED = ["[!0-9]*/*", "*_results.json", "trainer_state.json"]
"""Patterns of the files that are never downloaded: training logs, and all subfolders but a sentence encoder's
numbered ones, such as 1_Pooling."""


def locate(name: str | Path, revision: str | None = None, *, with_code: bool = False) -> Path:
    """The folder that holds the model, downloaded if need be. Pickled weights are never fetched."""
    from huggingface_hub import errors

    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if isinstance(name, Path) or name.startswith(("/", ".", "~")) or name.count("/") > 1 or folder.exists():
        raise AttriflowError(f"{name} is not a folder. Give a model's folder or a Hub id.")
    if revision and (pinned := _pinned_snapshot(name, revision)):
        return pinned
    patterns = [*_SIDE_FILES, "*model*.safetensors"]
    if with_code:
        patterns.append("*.py")
    try:
        return _download(name, revision, patterns)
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


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Download the files of a Hub model that match the `patterns`, and return their folder in the Hub's cache."""
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    bar = _quiet_bar()
    try:
        return Path(
            snapshot_download(
                name, revision=revision, tqdm_class=bar, allow_patterns=patterns, ignore_patterns=_NOT_NEEDED
            )
        )
    except errors.LocalEntryNotFoundError as error:
        response = error.__cause__.response if isinstance(error.__cause__, errors.HfHubHTTPError) else None
        if response is None or response.status_code != HTTPStatus.NOT_FOUND or "/tree/" not in response.url.path:
            raise
        # Some mirrors serve a model's files, which is all that transformers asks for, but cannot list its folders.
        names = [file.rfilename for file in model_info(name, revision=revision).siblings or ()]
        matching = filter_repo_objects(names, allow_patterns=patterns, ignore_patterns=_NOT_NEEDED)
        files = [Path(hf_hub_download(name, file, revision=revision, tqdm_class=bar)) for file in matching]
        if not files:
            raise
        return min((file.parent for file in files), key=lambda folder: len(folder.parts))


def _quiet_bar() -> "type[tqdm]":
    """A progress bar that shows only if the download takes a while."""
    from huggingface_hub.utils import tqdm

    class Delayed(tqdm):
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **{**options, "delay": 2})

    return Delayed


def _pinned_snapshot(name: str, revision: str) -> Path | None:
    """The folder of the commit `revision` in the Hub's cache, or None if the cache lacks its config or any weights.

    It is also None if `revision` is a tag or a branch. A commit never changes, so a complete copy needs no network.
    """
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    if not isinstance(config, str) or (folder := Path(config).parent).name != revision:
        return None
    index = folder / "model.safetensors.index.json"
    needed_files = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    if (modules := folder / "modules.json").exists():
        needed_files |= {
            f"{module['path']}/config.json" for module in read_json(modules) if module["type"].endswith("Pooling")
        }
    return folder if all((folder / file).exists() for file in needed_files) else None


def revision_of(folder: Path) -> str | None:
    """The Hub commit of a model folder in the Hub's cache, or None for any other folder."""
    return folder.name if folder.parent.name == "snapshots" else None
