"""Whether a job's stored result is current, and whether another result can stand in for it.

Start with `job.py` for what identifies a result, `provenance.py` for what a finished job leaves behind, and
`freshness.py` for the rules that compare the two. `reuse.py` finds results that need no computing.
"""
