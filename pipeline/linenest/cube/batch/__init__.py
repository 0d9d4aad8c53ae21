"""Many cubes as one job."""
