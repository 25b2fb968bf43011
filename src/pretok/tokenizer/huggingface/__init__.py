"""Hugging Face tokenizers: a folder becomes a backend, and if the engine knows all its parts, a definition."""
