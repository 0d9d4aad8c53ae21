"""A search's result: its file, tables, figure and summary."""
