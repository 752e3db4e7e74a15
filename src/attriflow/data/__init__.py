"""Data sets: reading them, drawing their splits, and the rationales ("references") that explanations are compared
with."""
