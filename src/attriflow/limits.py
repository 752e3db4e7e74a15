"""Sizes beyond which input is refused at once. Each lies well above real use."""

from pathlib import Path

from attriflow.errors import AttriflowError

TEXT_CHARACTERS = 100_000
"""The most characters in one input text."""
IMAGE_PIXELS = 100_000_000
"""The most pixels in one picture."""
FILE_BYTES = 8 * 2**30
"""The largest size of a file that is not a table, such as a model's checkpoint."""
TABLE_BYTES = 2**30
"""The largest size of a data set's tables together, once unpacked, and of any text file that is read whole."""
TABLE_ROWS = 2_000_000
"""The most rows in a data set's tables together.

The job that draws a split holds all the rows. With `TABLE_BYTES`, this keeps it within the 16 GB that it asks of SLURM.
"""
CONFIG_BYTES = 2**20
"""The largest size that a YAML config file may have."""
JOBS = 50_000
"""The most jobs in one study."""
REPEATS = 100
"""The highest `repeats` that a config may give a method: how often it explains each example with new random draws."""
ARCHIVE_BYTES = 16 * 2**30
"""The largest size that a study's archive may have, once unpacked."""
ARCHIVE_FILES = 200_000
"""The most files in a study archive."""
ARCHIVE_ROWS = 500_000_000
"""The most rows in all the Parquet tables of a study archive together."""


def require_file(path: Path, limit: int = FILE_BYTES) -> None:
    """Raise an error unless `path` is a file of at most `limit` bytes."""
    if not path.is_file():
        raise AttriflowError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if (size := path.stat().st_size) > limit:
        raise AttriflowError(f"{path} holds {size:,} bytes, and the limit is {limit:,}. Use a part of it.")
