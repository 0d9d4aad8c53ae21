"""The mode search and the native sampler. They know no model."""
