"""Mock cubes with a known truth."""
