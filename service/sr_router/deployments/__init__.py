"""The models that the front end asks: its own workers and attached ones, behind one pool each."""
