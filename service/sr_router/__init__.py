"""The front end: config.yaml, deployments, listeners, and routing chat by meaning. All of it is internal."""
