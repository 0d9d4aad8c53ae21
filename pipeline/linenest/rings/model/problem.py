"""One disc, its data and its priors, as the samplers take them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linenest.arrays import Floats
from linenest.options.fitting import FitOptions
from linenest.rings.model.cells import Cells
from linenest.rings.model.disc import FINE_CIRCLES, Disc
from linenest.rings.model.priors import Parameters
from linenest.runner import RunError
from linenest.samplers import make_sampler
from linenest.samplers.protocol import Batch, Failure
from linenest_kernels.models.rings.likelihood import Rings
from linenest_kernels.models.rings.model import INC, Points
from linenest_kernels.numerics.student_t import student_t
from linenest_kernels.sampler.workspace import Fits, Settings

N_SAMPLES = 1000
TAILS = student_t(3.0)
SEARCH_ONLY = Settings(target_ess=1.0, max_proposals=1, max_batches=1)
_MANY_CELLS = 500  # a galaxy this large is barely smeared, so four nodes sample the beam


def run_sampler(model: Batch, sampling: FitOptions, settings: Settings) -> Fits:
    """Fit one galaxy's model, or raise `RunError` if the sampler fails."""
    fits = make_sampler(sampling).fit(model, np.zeros(1, np.int64), settings, N_SAMPLES)
    if fits.failure[0]:
        raise RunError(
            f"{sampling.sampler} gave no answer for the rings "
            f"({Failure(fits.failure[0]).name.lower()}). Try --sampler native."
        )
    return fits


@dataclass(frozen=True, eq=False)
class Problem:
    disc: Disc
    cells: Cells
    parameters: Parameters
    temper: float
    """Cells per independent measurement."""

    @cached_property
    def points(self) -> Points:
        n_circles = 1 if self.cells.x.size > _MANY_CELLS else FINE_CIRCLES
        return self.disc.points(self.cells.x, self.cells.y, n_circles)

    def for_kernels(self, starts: Floats) -> Rings:
        parameters, free = self.parameters, self.parameters.free
        source = np.full(parameters.start.size, -1, np.int64)
        source[free] = np.arange(free.size)
        fixed = np.where(source < 0, parameters.lower, 0.0)
        return Rings(
            n_shared=free.size,
            block_size=0,
            lower=parameters.lower[free],
            upper=parameters.upper[free],
            layout=self.disc.layout(),
            points=self.points,
            velocity=(self.cells.velocity_kms - self.disc.zero_kms).astype(np.float32),
            variance=self.cells.variance.astype(np.float32),
            tails=TAILS,
            temper=float(self.temper),
            values=fixed,
            source=source,
            steps=parameters.step[free],
            prior_rows=np.ascontiguousarray(parameters.rows[:, free]),
            prior_targets=parameters.targets - parameters.rows @ fixed,
            starts=np.ascontiguousarray(parameters.inside(starts)[:, free]),
        )

    def run(self, starts: Floats, sampling: FitOptions, settings: Settings) -> Fits:
        return run_sampler(self.for_kernels(starts), sampling, settings)

    def search(self, starts: Floats) -> tuple[Floats, float]:
        """Return the best fit that is found from some rows of values, and its ln L."""
        fits = self.run(starts, FitOptions(), SEARCH_ONLY)
        return self.values(fits.best[0])[0], float(fits.ln_likelihood[0, 0])

    def fixing(self, places: Sequence[int], values: Floats) -> Problem:
        return replace(self, parameters=self.parameters.fixing(places, values))

    def predict(self, values: Floats) -> Floats:
        """Return the cells' velocities in km/s for each row of values."""
        return self.disc.zero_kms + self.disc.predict(self.points, values)[0]

    def values(self, theta: Floats) -> Floats:
        """Add the fixed parameters to rows of the free ones."""
        values = np.tile(self.parameters.lower, (len(theta), 1))
        values[:, self.parameters.free] = theta
        return values

    def tilted(self, values: Floats, tilts_deg: list[float]) -> Floats:
        """Return copies of a disc at other inclinations, from which to search."""
        starts, places = np.tile(values, (len(tilts_deg), 1)), self.disc.splines.places(INC)
        tilted = starts[:, places] + np.radians(tilts_deg)[:, None]
        starts[:, places] = tilted.clip(np.radians(15), np.radians(82))
        return np.vstack([values, starts])
