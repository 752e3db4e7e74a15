"""Sizes beyond which input is refused at once. Each lies well above real use."""

TEXT_CHARACTERS = 100_000
IMAGE_PIXELS = 100_000_000
FILE_BYTES = 8 * 2**30
CONFIG_BYTES = 2**20
JOBS = 50_000
REPEATS = 100
ARCHIVE_BYTES = 16 * 2**30
ARCHIVE_FILES = 200_000
ARCHIVE_ROWS = 500_000_000
