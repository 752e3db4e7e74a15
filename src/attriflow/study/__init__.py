"""A study's config, and the plan of jobs that follows from it. Nothing here imports torch."""
