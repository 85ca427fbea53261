"""The models that answer users, and how to reach them."""
