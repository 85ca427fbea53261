"""The responses that the Responses API stores, so that a later request can go on from one."""
