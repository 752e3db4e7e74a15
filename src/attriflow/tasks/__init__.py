"""The tasks, such as classifying or generating: how each loads a model and builds the examples that methods explain.

`protocol.py` says what a task must define. `loaders.py` and `explain.py` hold the library's public functions.
"""
