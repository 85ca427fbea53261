"""Router mode: from a chat request to a decision, a model and a back end."""
