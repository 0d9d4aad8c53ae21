"""A table of lines, and where they lie in one band. A result keeps this among its options."""

from linenest.options.fitting import Options

FARTHEST_CENTRE = 0.3
"""Of a window. In H-alpha's that stops short of [N II] 6583, which could otherwise pass for it."""


class Line(Options):
    name: str
    frequency_hz: float
    weight: float
    """Its flux or optical depth: the usual one if it has `limits`, and otherwise fixed."""
    limits: tuple[float, float] | None = None
    relative_to: str | None = None
    """The line of whose flux the weight is a multiple; None for the table's common scale."""


class LineTable(Options):
    """The lines, with the main one first. The other fields are settled from the data."""

    lines: tuple[Line, ...] = ()
    is_optical: bool = False
    """Given as wavelengths: such lines are thin, lie on a continuum and have a redshift."""
    reference_hz: float | None = None
    """The frequency whose velocity is zero, if it is known."""
    convention: str = "radio"
    channel_kms: float = 1.0
    per_frequency: bool = False
    """Whether the data are a density per unit of frequency, and not of wavelength."""
    centre_kms: float = 0.0
    """Roughly the velocity of the main line."""
    window_kms: float | None = None
    """How far to either side of a line the channels are fitted; None for the whole band."""
    windows_kms: tuple[tuple[float, float], ...] = ()

    def usual_fluxes(self) -> list[float]:
        """Return each line's flux on the common scale, with the free ratios at their weights."""
        by_name = {line.name: line for line in self.lines}

        def flux(line: Line) -> float:
            return line.weight * (flux(by_name[line.relative_to]) if line.relative_to else 1.0)

        return list(map(flux, self.lines))
