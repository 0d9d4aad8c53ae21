"""The tilted-ring model: its data, priors, starts and posterior."""
