"""Metrics: numbers that say how good an explanation is. `registry.py` lists the metric families."""
