"""One spectrum on its own: its fit, result, posterior samples and figures."""
