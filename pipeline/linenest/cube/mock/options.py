"""What the user sets for a mock cube."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from linenest.options.fitting import Options

MAX_VOXELS = 2**28
_LOWER = BeforeValidator(lambda name: str(name).lower())


class MockCubeOptions(Options):
    """A rotating disc, the gas added to it, and how it is observed."""

    seed: int = Field(0, ge=0, lt=2**63)
    """Seed of the noise and the added gas."""
    n_pixels: int = Field(64, ge=8, le=2048)
    """Pixels along each side."""
    n_channels: int = Field(100, ge=8, le=8192)
    """Channels, centred on the systemic velocity."""
    pixel_arcsec: float = Field(10.0, gt=0, le=600)
    """Side of a pixel."""
    channel_kms: float = Field(4.0, ge=0.01, le=200)
    """Channel width."""
    beam_arcsec: float = Field(30.0, ge=0)
    """FWHM of the beam's major axis; 0 gives no beam and independent pixels."""
    beam_axis_ratio: float = Field(1.0, gt=0, le=1)
    """The beam's minor axis over its major axis."""
    beam_pa: float = 0.0
    """Position angle of the beam's major axis, in degrees."""
    no_smearing: bool = False
    """Smooth only the noise by the beam, and leave the disc sharp."""
    line: Annotated[Literal["hi", "nh3-11", "n2h+-10", "hcn-10", "halpha", "oiii"], _LOWER] = "hi"
    """The line. A multiplet is optically thin with its usual ratios, and widens the band."""
    noise: Literal["white", "hanning", "none"] = "white"
    """The noise along the spectrum."""
    rms: float = Field(1e-3, ge=1e-20, le=1e20)
    """Noise in a channel, in Jy/beam."""
    snr: float = Field(12.0, gt=0, le=1e6)
    """The disc's median peak over `rms`."""

    radius_arcsec: float = Field(270.0, gt=0)
    """Radius of the disc's edge."""
    scale_length: float = Field(0.6, ge=0.1)
    """Scale length of the exponential brightness, over the radius."""
    thickness_arcsec: float = Field(5.0, ge=0)
    """Sigma of the Gaussian vertical profile; 0 gives a razor-thin disc."""
    rotation_curve: Literal["solid", "rising", "flat"] = "flat"
    """Solid-body like a dwarf's, still rising at the edge, or flat like a massive spiral's."""
    vmax: float = Field(140.0, ge=0, le=1000)
    """Rotation at the edge, in km/s."""
    dispersion: float = Field(8.0, ge=0.05, le=500)
    """Velocity dispersion of the disc's gas, in km/s."""
    vsys: float = Field(1000.0, ge=-100_000, le=100_000)
    """Systemic velocity, in km/s."""
    inc: float = Field(55.0, ge=0, le=90)
    """Inclination, in degrees."""
    pa: float = 45.0
    """Position angle from north through east to the receding side, in degrees."""
    offset_pixels: tuple[float, float] = (0.0, 0.0)
    """Shift of the disc in x and y from the middle of the image."""
    warp_inc: float = Field(0.0, ge=-60, le=60)
    """Change of inclination by the edge, in degrees."""
    warp_pa: float = Field(0.0, ge=-90, le=90)
    """Change of position angle by the edge, in degrees."""
    warp_start: float = Field(0.5, ge=0, le=0.9)
    """Where the warp starts, over the radius."""

    cold_share: float = Field(0.35, ge=0, le=1)
    """Share of the disc with an added narrow component."""
    warm_share: float = Field(0.35, ge=0, le=1)
    """Share of the disc with an added broad component."""
    max_shift: float = Field(3.0, ge=0, le=20)
    """Largest shift of those components from the disc's line, in its sigmas (Oh et al. use 5)."""
    patch_beams: float = Field(2.0, ge=0, le=100)
    """Size of their patches, in beams; 0 draws each pixel on its own, as Oh et al. do."""
    displaced_share: float = Field(0.0, ge=0, le=1)
    """Share of the disc with gas at a fixed offset from its rotation."""
    displaced_kms: float = 50.0
    """That offset."""
    displaced_brightness: float = Field(1.5, gt=0, le=1000)
    """Intensity of the displaced gas over the disc's."""
    foreground_snr: float = Field(0.0, ge=0, le=1e6)
    """Typical peak over `rms` of gas that covers the whole field; 0 gives none."""
    foreground_kms: float = -70.0
    """Its velocity from the systemic."""
    companion_snr: float = Field(0.0, ge=0, le=1e6)
    """Median peak over `rms` of a small disc beside the minor axis; 0 gives none."""
    companion_kms: float = 90.0
    """Its velocity from the systemic."""

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        field_arcsec = self.n_pixels * self.pixel_arcsec
        minor_arcsec = self.beam_arcsec * self.beam_axis_ratio
        steepest = max(self.inc, self.inc + self.warp_inc)
        # The disc is drawn two beams past each side, so that it is smoothed correctly there.
        n_drawn = self.n_pixels + 4 * self.beam_arcsec / self.pixel_arcsec
        problems = {
            f"the cube would have over {MAX_VOXELS:,} voxels; lower n_pixels or n_channels": (
                n_drawn**2 * self.n_channels > MAX_VOXELS
            ),
            "the beam must span from 1.5 pixels to half the image; change beam_arcsec or "
            "pixel_arcsec": self.beam_arcsec > 0
            and (minor_arcsec < 1.5 * self.pixel_arcsec or self.beam_arcsec > field_arcsec / 2),
            "the disc is smaller than a pixel; raise radius_arcsec": (
                self.radius_arcsec < self.pixel_arcsec
            ),
            "the disc's centre is outside the image; lower offset_pixels": (
                max(map(abs, self.offset_pixels)) > (self.n_pixels - 1) / 2
            ),
            "above 80 degrees so thin a disc falls between the pixels; raise thickness_arcsec to "
            "a quarter of a pixel": steepest > 80 and self.thickness_arcsec < self.pixel_arcsec / 4,
            "the disc is thicker than it is wide; lower thickness_arcsec": (
                self.thickness_arcsec > self.radius_arcsec
            ),
            "dispersion must be at least a 200th of vmax": self.dispersion < self.vmax / 200,
        }
        for message, found in problems.items():
            if found:
                raise ValueError(message)
        return self
