"""Signals: what can be found out about a request. A new one is a file here, and a line in `config/signals.py`."""
