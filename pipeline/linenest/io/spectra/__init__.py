"""One reader for each layout of one-dimensional spectra, behind `linenest.io.spectrum`."""
