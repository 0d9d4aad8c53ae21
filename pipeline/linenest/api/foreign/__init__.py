"""The configurations and outputs of other tools."""
