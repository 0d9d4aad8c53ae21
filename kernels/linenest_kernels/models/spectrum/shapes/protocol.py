"""What a line shape must offer: its reach, its value, its derivatives and its area.

A shape is a `NamedTuple` of whatever tables it needs, with one `@implements` for each stub below
that is not optional.
A component's block of parameters is its peak, centre and ln(sigma), then any more that the shape
has. The component is its peak times the shape's *profile*. Positions and widths are in channels.

To run on a GPU too, a shape loops over channels with `team.each`.
"""

from typing import Any

from linenest_kernels.backend.jit import Doubles, Singles, generic_inline
from linenest_kernels.backend.packs import Pack, load

PEAK, CENTRE, LN_SIGMA, FIRST_EXTRA = range(4)
AREA = 0  # the first of the derived values


@generic_inline
def reach(shape: Any, sigma: Any) -> Any:
    """Return the distance from the centre beyond which the profile is taken as zero.

    `sigma` is a number or a pack.
    """
    raise NotImplementedError


@generic_inline
def prepare(shape: Any, theta: Singles, terms: Singles, at: int, lane: int, sigma: Pack) -> None:
    """Store what `profile_at` needs for every channel, for the block in the rows from `at`.

    The shape may use the block's own rows of `terms`, but for the first. This one is optional.
    """


@generic_inline
def profile_at(
    shape: Any, theta: Singles, terms: Singles, at: int, lane: int, offset: Pack
) -> Pack:
    """Return the profile at one channel's offset from the centre, for a pack of points."""
    raise NotImplementedError


@generic_inline
def four_profiles(
    shape: Any, theta: Singles, terms: Singles, at: int, lane: int, x: Singles, i: int
) -> tuple[Pack, Pack, Pack, Pack]:
    """Return the profile in four channels from `i`.

    A shape whose channels share some work gives this in place of `profile_at`.
    """
    centre = load(theta, at + CENTRE, lane)
    return (
        profile_at(shape, theta, terms, at, lane, x[i] - centre),
        profile_at(shape, theta, terms, at, lane, x[i + 1] - centre),
        profile_at(shape, theta, terms, at, lane, x[i + 2] - centre),
        profile_at(shape, theta, terms, at, lane, x[i + 3] - centre),
    )


@generic_inline
def fill_profile(shape: Any, block: Doubles, x: Singles, out: Singles) -> None:
    """Write the profile of one point at the positions `x`."""
    raise NotImplementedError


@generic_inline
def fill_slopes(
    shape: Any, block: Doubles, x: Singles, weight: Singles, rows: Singles, first: int, last: int
) -> None:
    """Write `weight` times the component's derivative by parameter k in `rows[k, first:last]`.

    `x` and `weight` are already cut to those channels. The PEAK row enters holding the profile.
    """
    raise NotImplementedError


@generic_inline
def derived(shape: Any, which: int, block: Any, sigma: Any) -> Any:
    """Return a value that is quoted with an error: the AREA, then any more that the shape has.

    It runs on one thread, for a block and its sigma in single or double precision.
    """
    raise NotImplementedError


@generic_inline
def denominator(shape: Any, which: int, block: Any, sigma: Any) -> Any:
    """Return the denominator of a derived value that is a ratio, and 0 for any other. Optional.

    The total of several components is then the ratio of the sums, and otherwise the plain sum.
    """
    return 0.0


@generic_inline
def stack_lines(shape: Any, x: Singles, residual: Singles, out: Singles) -> None:
    """Write the height that a component centred on each channel would have. Optional.

    `out` enters as a copy of `residual`, which is right for a single line. It runs on one thread.
    """


@generic_inline
def start_extras(shape: Any, block: Doubles) -> None:
    """Move a new block's extra parameters from the middle of their prior. Optional; one thread."""
