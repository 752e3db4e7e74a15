"""Finding a model's files, and loading its network, tokenizer and adapter from them."""
