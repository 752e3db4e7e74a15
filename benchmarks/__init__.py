"""Benchmarks against other implementations, and a check of OMENN on many model families. The tests run neither."""
