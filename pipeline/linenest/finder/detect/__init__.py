"""Finding the absorption systems of one sightline."""
