"""Chat models: prompts in, generated text out."""
