"""Intervals, paired comparisons, seed variance and claims."""
