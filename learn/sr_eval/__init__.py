"""`sr-eval`: measure a model or a config on labelled texts."""
