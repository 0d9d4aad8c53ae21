"""The layouts that are particular to one instrument, survey or pipeline."""
