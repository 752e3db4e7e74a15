"""Watching what a job reads while it runs: the files, environment variables and packages that its spec cannot list."""
