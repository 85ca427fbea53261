"""`sr-learn`: train a classifier pack from labelled texts, or distil a teacher model into a student pack."""
