"""One module for each kind of data source. `data/registry.py` lists them."""
