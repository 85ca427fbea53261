"""Packs that `sr-learn` fits: an embedder, with heads that are plain arrays."""
