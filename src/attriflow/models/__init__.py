"""Text and image models: loading them, encoding their inputs, running them in batches, and fine-tuning them."""
