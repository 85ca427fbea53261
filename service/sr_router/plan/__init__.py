"""From a config to what will be started and how requests will be routed, before anything starts."""
