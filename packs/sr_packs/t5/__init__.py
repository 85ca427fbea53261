"""Instruction-tuned T5 as a decision model: an option scores the likelihood of being written as the reply."""
