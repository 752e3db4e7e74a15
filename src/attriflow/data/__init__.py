"""Data sets: reading them, drawing their splits, and the references that explanations are compared with."""
