"""Ions in phases: those of one phase share their components, and phases are independent."""
