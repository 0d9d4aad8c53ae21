"""Showing a result as an HTML page, and writing it as files for other tools."""
