"""Writing a result as one HTML page."""
