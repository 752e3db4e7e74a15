"""SLALOM: a surrogate with a value and an importance for each word."""
