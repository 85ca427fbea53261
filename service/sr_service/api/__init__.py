"""The worker's routes: each turns a request's body into work for the engine, and its result into a reply."""
