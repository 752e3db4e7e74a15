"""Baselines and controls, one file each."""
