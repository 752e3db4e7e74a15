"""What the user has asked of an archive."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ExportOptions:
    anonymous: bool = False
    with_texts: bool = False
    """Texts and weights go in only on request, since many may not be shared."""
    with_weights: bool = False
    with_files: tuple[Path, ...] = ()
    """Further files, such as a plug-in's word list. None goes in unasked, since it may hold a key or the texts."""
