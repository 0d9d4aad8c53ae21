"""The cube workflow: check a cube, cut it into cubelets, fit them and store the result."""
