"""Readers, sources, splits and rationales."""
