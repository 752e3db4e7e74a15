"""Reading results: from a study's folder, from the numbers of an earlier run, or from an archive."""
