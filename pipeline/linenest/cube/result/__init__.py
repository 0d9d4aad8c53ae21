"""A cube's result: its file, tables, maps, figures and summary."""
