"""Fitting one system, and reading its measurements from the posterior."""
