class LearnError(Exception):
    """Training cannot continue. The message gives the cause and a hint."""
