"""Attribution methods. They know nothing of files, Snakemake or MLflow."""
