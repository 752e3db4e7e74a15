"""Config, the job plan, seeds and provenance. Nothing here imports torch."""
