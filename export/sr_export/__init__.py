"""Turning checkpoints into packs. Internal: use the `sr-export` command."""
