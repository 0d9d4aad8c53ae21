"""The second stage: neighbouring spectra are fitted together, as smooth sheets of gas."""
