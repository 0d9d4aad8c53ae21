"""Decomposing spectra one at a time: priors, the fit and its records."""
