"""vela3-fast: one encoder that answers plain questions, and adapters for trained questions and for spans."""
