"""The ordinary Voigt model with its lines placed anew, so that phases need no other kernel."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from linenest.absorbers.model.priors import Layout
from linenest.absorbers.model.voigt import Model
from linenest.absorbers.prepare.system import System
from linenest.arrays import Floats, Records
from linenest_kernels.models.voigt.model import SPECIES


@dataclass(frozen=True, kw_only=True)
class RecastLayout(Layout):
    """A layout whose blocks are not simply components."""

    plain: Model = field(compare=False)  # with a block for each component, in which every ion shows

    def ln_clumping(self, sources: Floats, system: System) -> Floats:
        return np.zeros(len(sources))


class RecastModel(Model):
    layout: RecastLayout
    can_relabel: ClassVar[bool] = False

    @classmethod
    def placing(cls, layout: RecastLayout, lines: Records) -> Self:
        """Return the layout's plain model, with these placements for its components."""
        plain, records = layout.plain, layout.records()
        kernel = plain.kernel
        fillers = kernel.placements[kernel.n_lines :].copy()
        fillers["species"] = len(records)
        shared = np.array([kernel.lower, kernel.upper])[:, : kernel.n_shared]
        lower, upper = np.hstack([shared, layout.box(plain.system.window_kms)])
        kernel = kernel._replace(
            block_size=layout.size,
            lower=lower.copy(),
            upper=upper.copy(),
            n_lines=len(lines),
            placements=np.concatenate([lines, fillers]),
            species=np.concatenate([np.array(records, SPECIES), kernel.species[-1:]]),
        )
        return cls(plain.system, layout, plain.filler_prior, plain.zones, kernel)

    def flat(self) -> Model:
        plain = self.layout.plain
        kernel = self.kernel._replace(
            placements=plain.kernel.placements, n_lines=plain.kernel.n_lines
        )
        return replace(plain, kernel=kernel).flat()

    def ln_clumping(self, sources: Floats) -> Floats:
        return self.layout.ln_clumping(sources, self.system)
