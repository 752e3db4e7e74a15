"""Readers for tables, text files, pictures and rankings, in the many forms in which people save them."""
