"""The work of each Snakemake rule, in a module of the rule's name that has `run(settings, inputs, job)`.

A stage reads its inputs, calls the library and writes its outputs. `common/` holds what several stages use, and
`collecting/` reads the finished jobs for the stage `aggregate`.
"""
