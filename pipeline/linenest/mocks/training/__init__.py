"""Training a model of profile shapes on a library of fitted systems."""
