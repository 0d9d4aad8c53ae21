"""The likelihoods: a cube's spectrum, an absorber and a velocity field."""
