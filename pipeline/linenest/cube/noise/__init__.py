"""The noise and baseline of a cube, where its emission is, and its moments."""
