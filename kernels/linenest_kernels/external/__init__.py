"""MultiNest and PolyChord on the kernels' models, in a process apart from the pipeline's."""
