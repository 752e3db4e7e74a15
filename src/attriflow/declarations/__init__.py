"""Descriptions of metrics and tasks, without the code that runs them. Any code may import them: they need no torch."""
