"""The state of the pixels' fits, and the last step: making those of adjacent pixels agree.

Adjacent pixels see nearly the same gas through the beam, yet may have drawn different sheets from
their windows. So each component with no counterpart next door costs a little evidence, and a pixel
takes its neighbour's sheets where that pays (iterated conditional modes).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linenest.arrays import Bools, Floats, Indices
from linenest.cube.spatial.field import N_STEPS, NOWHERE, Field, put_rows, take_rows
from linenest.cube.spatial.lattice import SIDES
from linenest.cube.spatial.seeds import squared_distance
from linenest_kernels.models.spatial.refit import Refits
from linenest_kernels.models.spectrum.shapes.protocol import PEAK

N_SWEEPS = 4  # over the two colours of a chessboard in turn; each looks a pixel farther
_LONE_MARGIN = 2.0  # in ln Z, by which a lone fit must win
_LEAST_SNR, _LEAST_SNR_NEXT_DOOR = 2.0, 1.0  # of a component's peak over its error
_COUNTERPART = 1.0  # the greatest squared distance
_CLEAR_CHI2 = 16.0
_DISCORD_COST = 2.0  # in ln Z


@dataclass(frozen=True, eq=False)
class PixelFits:
    """A row for each spectrum of a field."""

    field: Field
    pixels: Indices
    fits: Refits
    of_means: Floats  # the covariance of the priors' means
    covariance: Floats  # of the parameters, with that included
    is_joint: Bools  # elsewhere the lone fit stands

    @classmethod
    def of(cls, field: Field, pixels: Indices, fits: Refits, of_means: Floats) -> PixelFits:
        """Judge the fits against the lone ones, and drop their faint components."""
        is_joint = fits.ln_evidence > field.lone_ln_evidence[fits.spectrum] - _LONE_MARGIN
        covariance = _drop_faint(field, fits, of_means, _LEAST_SNR)
        return cls(field, pixels, fits, of_means, covariance, is_joint)

    def settle(self) -> None:
        for sweep in range(N_SWEEPS):
            self._sweep(np.flatnonzero(self.pixels.sum(axis=1) % 2 == sweep % 2))

    def _sweep(self, rows: Indices) -> None:
        field, fits, is_joint = self.field, self.fits, np.append(self.is_joint, False)
        blocks = field.lone.copy()
        blocks[is_joint] = _with_blanks(fits)[self.is_joint]
        beside = field.index(self.pixels[rows, None] + SIDES)
        discord = _discord(blocks[rows], blocks, beside)
        lone = field.lone_ln_evidence[rows] - _LONE_MARGIN
        score = np.where(is_joint[rows], fits.ln_evidence[rows], lone)
        score -= _DISCORD_COST * discord.sum(axis=1)
        present = np.isfinite(blocks[rows, :, PEAK])
        chi2 = field.chi2(rows, present, np.nan_to_num(blocks[rows]))
        for side in range(len(SIDES)):
            (which,) = np.nonzero((discord[:, side] > 0) & is_joint[beside[:, side]])
            some, other = rows[which], beside[which, side]
            prior = fits.present[other], fits.mean[other], fits.variance[other]
            trial = field.refit(some, *prior, N_STEPS, start=fits.theta[other], residuals=True)
            covariance = _drop_faint(field, trial, self.of_means[other], _LEAST_SNR_NEXT_DOOR)
            left = _discord(_with_blanks(trial), blocks, beside[which]).sum(axis=1)
            new_score = trial.ln_evidence - _DISCORD_COST * left
            wins = (new_score > score[which]) & (left < discord[which].sum(axis=1))
            # A line that the pixel's own data show stays, or small clouds would be worn away.
            loses_line = trial.present.sum(axis=1) < present[which].sum(axis=1)
            wins &= ~loses_line | (trial.chi2 - chi2[which] < _CLEAR_CHI2)
            some, score[which[wins]] = some[wins], new_score[wins]
            put_rows(fits, some, take_rows(trial, wins))
            self.of_means[some], self.covariance[some] = (
                self.of_means[other[wins]],
                covariance[wins],
            )
            self.is_joint[some] = True


def _with_blanks(fits: Refits) -> Floats:
    return np.where(fits.present[..., None], fits.theta, np.nan)


def _discord(own: Floats, blocks: Floats, beside: Indices) -> Indices:
    """Count the components on either side of each border that have no counterpart across it."""
    others = blocks[beside]
    is_near = squared_distance(own[:, None, :, None], others[:, :, None]) < _COUNTERPART
    here = np.isfinite(own[:, None, :, PEAK]) & ~is_near.any(axis=3)
    there = np.isfinite(others[..., PEAK]) & ~is_near.any(axis=2)
    return np.asarray((here.sum(axis=2) + there.sum(axis=2)) * (beside != NOWHERE))


def own_covariance(fits: Refits) -> tuple[Floats, Floats]:
    """Return the covariance under fixed priors, and how far the fits follow those priors' means."""
    is_free = np.repeat(fits.present, fits.theta.shape[2], axis=1)
    covariance = fits.covariance * (is_free[:, None] & is_free[:, :, None])
    return covariance, covariance * fits.precision.reshape(is_free.shape)[:, None]


def _drop_faint(field: Field, fits: Refits, of_means: Floats, least_snr: float) -> Floats:
    """Remove components that are lost in their errors, and return the covariance of the rest."""
    covariance, rows = np.zeros(of_means.shape), np.arange(len(of_means))
    while rows.size:
        some = take_rows(fits, rows)
        own, following = own_covariance(some)
        covariance[rows] = own + following @ of_means[rows] @ following.swapaxes(1, 2)
        variance = np.einsum("nii->ni", covariance[rows]).reshape(some.theta.shape)
        snr = some.theta[..., PEAK] / np.sqrt(np.abs(variance[..., PEAK]) + 1e-300)
        snr = np.where(some.present, np.nan_to_num(snr), np.inf)
        some.present[np.arange(len(rows)), snr.argmin(axis=1)] = False
        is_faint = snr.min(axis=1) < least_snr
        rows, some = rows[is_faint], take_rows(some, is_faint)
        field.advance(some, N_STEPS)
        put_rows(fits, rows, some)
    return covariance
