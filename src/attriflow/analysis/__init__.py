"""A study's statistics: intervals, paired tests, verdicts and claims. `statistics.py` puts them together."""
