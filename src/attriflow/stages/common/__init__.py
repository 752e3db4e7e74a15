"""What several stages use: loading a job's model and examples, and the files that pass from job to job."""
