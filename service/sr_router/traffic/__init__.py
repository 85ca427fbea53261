"""What became of each request: counted for `/metrics`, and kept for the console."""
