"""Deciding whether a job's stored result is up to date, and whether another stored result can stand in for it.

A job is one step of a study, such as training one model, and its result is a folder. Start with `job.py` for what
identifies a result, `provenance.py` for what a finished job leaves behind, and `staleness.py` for the rules that
compare the two. `reuse.py` finds results that need no computing, and `freshness.py` applies both to a whole study.
"""
