"""The chat boundary: typed requests and reply events, and the wire formats that carry them."""
