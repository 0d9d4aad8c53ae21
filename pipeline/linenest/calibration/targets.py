"""The rates that a calibration should find, and the names of its kinds of injection."""

HIGHEST_RATES = {"false_line": 0.005, "false_extra": 0.02}
COVERAGE_RANGE = (0.63, 0.73)


def line_label(kind: str, sigma_channels: float, separation_sigma: float = 0) -> str:
    """Name a kind of injection."""
    if kind == "single":
        return f"sigma {sigma_channels:g} ch"
    if kind == "pair":
        return f"pair {separation_sigma:g} sigma apart" if separation_sigma else "resolved pair"
    return "narrow on broad"
