"""Using a finished study's results: loading them, comparing two studies, and writing and checking archives."""
