"""Encoders with one head each: classifiers, embedders and rerankers. Upstream's family `task_heads`."""
