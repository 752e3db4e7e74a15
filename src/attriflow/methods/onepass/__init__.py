"""The engine behind every method that takes one forward and one backward pass with changed rules."""
