"""The figures of a galaxy that an HI paper needs."""
