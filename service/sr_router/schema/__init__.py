"""Reading YAML into typed sections, with every fault reported at its line."""
