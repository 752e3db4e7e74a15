"""Turning a user's text input into the model's tokens, and mapping tokens back to the input's characters."""
