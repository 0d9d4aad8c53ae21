"""Running an MC-ALF job, and leaving its chain files and plot where MC-ALF would."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from linenest.absorbers.options import AbsorberOptions
from linenest.driver import Request
from linenest.errors import InputError
from linenest.notices import tell
from linenest.paths import PathLike, make_folder
from linenest.results.base import load
from linenest.runner import claim_output

if TYPE_CHECKING:
    from linenest.absorbers.result.results import AbsorberResult
    from linenest.arrays import Floats

FILLER_REST_AA = 250.0


@dataclass(frozen=True)
class Outputs:
    """What a configuration asks for besides the fit."""

    chain_root: Path
    plot_root: Path
    n_triples: int
    """Of log N, z and b in a row of the chain, before those of the fillers."""
    filler_shift: float
    """Our log N of a filler less MC-ALF's."""
    fits: bool
    plots: bool
    insists_on_sampler: bool

    def run(self, request: Request[AbsorberOptions]) -> Any:
        """Fit and plot, or with `dofit = False` plot the earlier fit."""
        running = request.running
        wanted: dict[Path, Callable[[AbsorberResult, Path], object]] = {}
        if self.fits:
            request = request if self.insists_on_sampler else _with_usable_sampler(request)
            wanted[Path(f"{self.chain_root}_equal_weights.txt")] = self._write_chain
            wanted[Path(f"{self.chain_root}.stats")] = _write_evidence
        if self.plots:
            wanted[Path(f"{self.plot_root}.pdf")] = lambda result, path: result.plot(path)
        with ExitStack() as stack:
            claims = [
                stack.enter_context(
                    claim_output(
                        _with_folder(path), inputs=request.files(), overwrite=running.overwrite
                    )
                )
                for path in wanted
            ]
            result: Any = request.run() if self.fits else _earlier(request.path)
            for claim, (path, write) in zip(claims, wanted.items(), strict=True):
                with claim.writing() as partial:
                    write(result, partial)
                tell(f"Wrote {path}", quiet=running.quiet)
        return result

    def _write_chain(self, result: AbsorberResult, path: Path) -> None:
        chain, options = result.chain(), result.options
        n_samples, most, _ = chain.components.shape
        components = np.full((n_samples, max(self.n_triples, most), 3), np.nan)
        components[:, :most] = chain.components
        logn, wave_aa, b_kms = np.moveaxis(chain.fillers, -1, 0)
        fillers = np.stack([logn - self.filler_shift, wave_aa / FILLER_REST_AA - 1, b_kms], -1)
        columns: list[Floats] = [np.ones(n_samples), -2.0 * chain.ln_likelihood]
        columns += [chain.fwhm_kms] if options.fwhm_range else []
        columns += [chain.continuum] if options.continuum_range else []
        columns += [
            chain.n_components,
            *(part.reshape(n_samples, -1) for part in (components, fillers)),
        ]
        # MC-ALF takes the absorber for granted. Where there is none, the rows say so: ncomp is 0.
        allowed = chain.n_components >= options.min_components
        has_fit = result.absorbers["n_components"][0] > 0
        np.savetxt(path, np.column_stack(columns)[allowed | (not has_fit)], fmt="%.12g")


def _write_evidence(result: AbsorberResult, path: Path) -> None:
    """MC-ALF's evidence is the mean over the numbers of components that `ncomp` allows."""
    least = result.options.min_components
    ln_z, error = (result[f"models/ln_evidence{end}"][0, least:] for end in ("", "_err"))
    tried = np.isfinite(ln_z)  # the others would add nothing
    total = np.logaddexp.reduce(ln_z[tried])
    total_error = np.linalg.norm(np.exp(ln_z[tried] - total) * error[tried])
    path.write_text(f"log(Z)   : {total - np.log(len(ln_z)):.4f}   +/-   {total_error:.4f}\n")


def _with_usable_sampler(request: Request[AbsorberOptions]) -> Request[AbsorberOptions]:
    from linenest.absorbers.infer.solve import load_kernels

    sampler, quiet = request.options.sampler, request.running.quiet
    try:
        load_kernels(request.options, quiet=quiet)
    except InputError:
        tell(f"Note: {sampler} is not installed, so the native sampler is used.", quiet=quiet)
        return request.with_options(sampler="native")
    return request


def _earlier(output: PathLike | None) -> AbsorberResult:
    if output is None or not Path(output).is_file():
        raise InputError(
            f"dofit is False, but there is no earlier fit in {output}. Set it to True."
        )
    result: AbsorberResult = load(output)
    return result


def _with_folder(path: Path) -> Path:
    make_folder(path.parent, "Change outdir.")
    return path
