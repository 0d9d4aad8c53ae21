"""Testing the decomposition on a cube's own noise."""
