"""FITS images: their values, axes and beam."""
