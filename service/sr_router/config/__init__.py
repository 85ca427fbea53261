"""config.yaml: from its text, in any of three layouts, to one typed model."""
