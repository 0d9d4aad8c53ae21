"""The Voigt model of one system, and its priors."""
