"""Watching which files, environment variables and packages a job reads while it runs. Its settings cannot list them."""
