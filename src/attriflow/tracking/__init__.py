"""Copying a study's results into MLflow, and rebuilding one tracked run from there."""
