"""Writing a result as files for other tools."""
