"""Upstream's earlier layouts, each rewritten into today's."""
