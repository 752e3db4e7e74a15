"""A study's report: its HTML pages, figures and LaTeX tables, and its summary for the terminal.

Start at `pages.py`, which lays the report out. `content.py` holds the results that every part is made from.
"""
