"""Linear algebra, random numbers and distributions that the sampler and the models share."""
