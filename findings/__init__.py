"""The results of our own studies, and the pages that are written from them."""
