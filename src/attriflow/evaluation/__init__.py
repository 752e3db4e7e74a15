"""`attriflow.evaluate`: judging methods on a model in memory, with the same code as a study but no files."""
