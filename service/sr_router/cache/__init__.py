"""The response cache: exact and by meaning, in memory, Redis or Milvus."""
