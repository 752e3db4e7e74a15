"""The loaded text and image models, and running them on many inputs in batches."""
