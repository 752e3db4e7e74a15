"""What the user has asked of an archive."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wishes:
    anonymous: bool = False
    with_texts: bool = False
    """Texts and weights go in only on request, since many may not be shared."""
    with_weights: bool = False
