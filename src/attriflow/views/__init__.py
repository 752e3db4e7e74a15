"""Showing an explanation in the terminal, a web page, a notebook, a spreadsheet or LaTeX. Also progress bars."""
