"""Setting two studies, or two runs of one, side by side."""
