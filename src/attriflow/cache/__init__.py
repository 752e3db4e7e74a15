"""What a finished job leaves behind, and the hashes that identify it."""
