"""Models that the user gives: a table of components, or a file of VPFIT, and their fit."""
