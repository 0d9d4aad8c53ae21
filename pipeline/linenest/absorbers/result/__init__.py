"""An absorber result: its file, tables, figures and summary."""
