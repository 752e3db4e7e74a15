"""Text inputs: their fields and chats, their words, sentences and passages, and the answers in a model's response."""
