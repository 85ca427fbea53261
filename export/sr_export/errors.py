class ExportError(Exception):
    """An export failed. The message gives the cause and the fix."""
