"""Descriptions of metrics and tasks, without the code that runs them. Every layer may import them, with no torch."""
