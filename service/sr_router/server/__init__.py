"""The running front end: its sockets, its routes, and the change from one configuration to the next."""
