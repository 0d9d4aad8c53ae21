"""A thick disc fitted to the cube itself, for galaxies that are small or highly inclined."""
