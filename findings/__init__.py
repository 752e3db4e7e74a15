"""The results that we keep of our own studies, and the code that writes the results page from them."""
