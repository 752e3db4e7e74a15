"""A study's statistics: confidence intervals, paired tests between methods, and tests of published claims.

`statistics.py` puts them together.
"""
