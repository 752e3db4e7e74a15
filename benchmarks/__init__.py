"""Benchmarks against peers, and the sweep of model families. Neither is part of the tests."""
