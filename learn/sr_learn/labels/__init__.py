"""Learning a classifier from labelled texts."""
