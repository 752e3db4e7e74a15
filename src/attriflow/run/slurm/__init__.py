"""Running on a SLURM cluster: its settings, the size of each request, and submitting jobs."""
