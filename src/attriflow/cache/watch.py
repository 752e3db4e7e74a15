"""Making sure that a job reads the user's files as they were when it was planned.

Its record holds their hashes from then. A file that was edited while the study ran, and later put back, would otherwise
leave a wrong result that counts as current.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attriflow.cache.code_hashes import package_hash
from attriflow.cache.file_hashes import FileHashes
from attriflow.errors import AttriflowError
from attriflow.study.plan.stage_settings import StageSettings


def changed(what: str) -> AttriflowError:
    return AttriflowError(f"{what} has changed since this run began. Run the study again.")


@contextmanager
def unchanged_files(settings: StageSettings, root: Path) -> Iterator[None]:
    hashes = FileHashes(root)
    before = {path: hashes.state_of(path) for path in settings.reads}
    for path, planned in settings.reads.items():
        if hashes.of_content(path) != planned:
            raise changed(path)
    if settings.package not in (None, package_hash("")):
        raise changed("attriflow's own code")
    yield
    for path, state in before.items():
        if hashes.state_of(path) != state:
            raise changed(path)
