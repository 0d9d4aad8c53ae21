"""The list of workflows, and what acts on any of them: load, run, merge and status."""
