"""Metrics: numbers that say how good an explanation is. `registry.py` lists them, in groups computed together."""
