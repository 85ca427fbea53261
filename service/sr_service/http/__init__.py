"""What the worker and the front end both need to speak HTTP."""
