"""The loaded models, their queues and the thread that runs them. It knows nothing of HTTP."""
