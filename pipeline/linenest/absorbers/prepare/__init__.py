"""From spectra as observed to the pixels, continuum and noise of one system."""
