"""Synthetic lesions, made inside dry, traced retinas so that every surface under them is known.

No public B-scan has traced layers around subretinal fluid, a neovascular lesion or a hole. Each
lesion first changes the layers' thickness. Its gaps are then filled with texture from the same
B-scan: fluid from the vitreous, fibrovascular tissue from the choroid or from mottled speckle.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.datasets.example import AllowedClasses
from ai.segmentation.band import sample
from ai.training.restacking import Restacking, Slab
from ai.training.textures import Pixels, log_uniform, mottle, ramp

Profile = NDArray[np.float64]  # a value for each column
Random = np.random.Generator


@dataclass
class Canvas:
    """A crop that is being painted. `rows` holds each pixel's target row."""

    image: Pixels
    fluid: NDArray[np.uint8]
    rows: Pixels
    edges: Pixels  # the target row of each slab's top
    vitreous: Pixels  # the B-scan's own noise, about 0
    choroid: Pixels

    def below(self, slab: int) -> Pixels:
        return np.asarray(self.rows - self.edges[slab])

    def inside(self, slab: int) -> Pixels:
        """The share of each pixel that lies in a slab."""
        height = self.edges[slab + 1] - self.edges[slab]
        depth = np.minimum(self.below(slab), -self.below(slab + 1))
        return np.asarray(np.minimum(ramp(depth, 2), height / 2))

    def fill(self, share: Pixels, value: Pixels) -> None:
        self.image += share * (value - self.image)

    def label(self, share: Pixels, may: int, near: NDArray[np.bool_] | None = None) -> None:
        """Pixels that an outline might take in or leave out are left open."""
        self.fluid[share > 0.05 if near is None else near] |= np.uint8(may)
        self.fluid[share > 0.6] = may

    def tissue(self, brightness: float, rng: Random) -> Pixels:
        """Layered and speckled, like a neovascular membrane or a clot."""
        shape = self.rows.shape
        layers = mottle(shape, rng.uniform(2, 8), rng.uniform(6, 40), rng) * rng.uniform(0.03, 0.2)
        speckle = mottle(shape, 1.3, 1.3, rng) * rng.uniform(0.03, 0.16)
        return np.asarray(brightness * (1 + layers + speckle) + self.vitreous)


class LesionSite(NamedTuple):
    center: float  # column
    tallest: float  # rows that one lesion may lift the retina by


Painter = Callable[[Canvas], None]


@dataclass
class Lesions:
    stack: Restacking
    painters: list[Painter] = field(default_factory=list)

    def paint(
        self,
        image: Pixels,
        fluid: NDArray[np.uint8],
        rows: Pixels,
        source: Pixels,
        columns: Pixels,
        rng: Random,
    ) -> None:
        """Change `image` and `fluid` in place. `source` is the B-scan that they were cut from."""
        ilm, *_, membrane = self.stack.source.astype(np.float32)
        down = np.arange(len(rows), dtype=np.float32)[:, None]
        back_and_forth = np.abs(down % 48 - 24)
        # Each pass over the same rows is taken from other columns, or the texture would repeat.
        moved = (np.arange(len(columns)) + 37 * (down.astype(int) // 24)) % len(columns)
        middle = source[len(source) // 2][None]
        (vitreous,) = sample(middle, ilm[moved] - 8 - back_and_forth, columns[moved])
        (choroid,) = sample(middle, membrane[moved] + 5 + back_and_forth, columns[moved])
        vitreous = (vitreous - np.median(vitreous[:24])).clip(-0.25, 0.25)
        vitreous += mottle(rows.shape, 1.2, 1.2, rng) * rng.uniform(0, 0.02)
        canvas = Canvas(
            image, fluid, rows, self.stack.edges().astype(np.float32), vitreous, choroid
        )
        for painter in self.painters:
            painter(canvas)


def draw_lesions(stack: Restacking, rows: int, rng: Random) -> Lesions:
    """Those of one disease, which change `stack` in place. They suit a crop of so many rows."""
    kinds, chances = zip(*_DISEASES, strict=True)
    center = rng.uniform(0.15, 0.85) * stack.thickness.shape[1]
    chosen = kinds[rng.choice(len(kinds), p=np.divide(chances, sum(chances)))]
    site = LesionSite(center, max(40, (rows - 100) / len(chosen) ** 0.5))
    return Lesions(stack, [lesion(stack, site, rng) for lesion in chosen])


def _size(
    stack: Restacking,
    site: LesionSite,
    least_width: float,
    slopes: tuple[float, float],
    rng: Random,
) -> tuple[float, float]:
    """A half width and a height. Two lesions in five are about as large as the crop can show."""
    widest = max(least_width + 1, 0.6 * stack.thickness.shape[1])
    if rng.random() < 0.4:
        half_width = rng.uniform(0.4, 1) * widest
        return half_width, min(rng.uniform(0.35, 1) * site.tallest, slopes[1] * half_width)
    half_width = log_uniform(least_width, widest, rng)
    return half_width, float(np.clip(half_width * log_uniform(*slopes, rng), 3, site.tallest))


def _dome(stack: Restacking, center: float, half_width: float, rng: Random) -> Profile:
    """From 0 at its foot to about 1, and leaning to one side."""
    across = np.arange(stack.thickness.shape[1]) - center
    across = across / half_width / np.where(across > 0, *np.exp(rng.normal(0, 0.2, 2)))
    return np.asarray((1 - across**2).clip(0) ** rng.uniform(0.7, 2))


def _ripple(stack: Restacking, columns: float, rng: Random) -> Profile:
    noise = mottle((1, stack.thickness.shape[1]), 9, columns, rng)[0].astype(float)
    return np.asarray(ndimage.gaussian_filter1d(noise, columns / 4, mode="nearest"))


def _press_on(stack: Restacking, gap: Profile, most: float, rng: Random) -> None:
    """The outer nuclear layer gives way over a lesion, so the inner retina rises less."""
    nuclear = stack.thickness[Slab.ONL]
    nuclear -= np.minimum(gap * rng.uniform(0, most), nuclear * rng.uniform(0.3, 0.8))


def _subretinal_fluid(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    half_width, height = _size(stack, site, 12, (0.05, 1), rng)
    dome = _dome(stack, site.center + rng.normal(0, 25), half_width, rng)
    lift, under = height * dome, stack.thickness[Slab.SUB_RPE_GAP]
    gap = (lift + under.max() * dome * rng.uniform(0, 1) - under * (dome > 0)).clip(0)
    stack.thickness[Slab.SUBRETINAL_GAP] += gap
    _press_on(stack, gap, 0.4, rng)

    def paint(canvas: Canvas) -> None:
        inside, depth = canvas.inside(Slab.SUBRETINAL_GAP), canvas.below(Slab.SUBRETINAL_GAP)
        turbid = rng.uniform(0.1, 0.3) if rng.random() < 0.2 else rng.uniform(0, 0.1)
        canvas.fill(inside, canvas.vitreous + turbid)
        # The outer segments of a detached retina lengthen, and hang into the fluid.
        shaggy = rng.uniform(-2, 8) + rng.uniform(0, 2.5) * _ripple(stack, 2.5, rng)
        solid = ramp(np.minimum(shaggy, gap / 2).astype(np.float32) - depth - 1, 2)
        if rng.random() < 0.3:  # fibrin or blood lies on the RPE
            clot = _dome(
                stack, site.center + rng.normal(0, 20), half_width * rng.uniform(0.2, 0.8), rng
            )
            clot_rows = (gap * (clot * rng.uniform(0.5, 2) - 1)).astype(np.float32)
            solid = np.maximum(solid, ramp(depth + clot_rows, 3) * (clot > 0))
        canvas.fill(inside * solid, canvas.tissue(rng.uniform(0.35, 0.8), rng))
        canvas.fluid[inside > 0.5] = AllowedClasses.DRY
        canvas.label(inside * (1 - solid), AllowedClasses.SRF)
        if rng.random() < 0.5:  # tilted photoreceptors lose their bright band
            canvas.image *= 1 - canvas.inside(Slab.ISE) * ramp(gap - 4, 6) * rng.uniform(0, 0.45)

    return paint


def _subretinal_tissue(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """A neovascular membrane or a scar above the RPE. It is not fluid."""
    half_width, height = _size(stack, site, 15, (0.15, 0.8), rng)
    gap = _dome(stack, site.center, half_width, rng) * min(height, 130)
    gap = (gap + 0.15 * _ripple(stack, 25, rng) * gap.clip(0, 35)).clip(0)
    stack.thickness[Slab.SUBRETINAL_GAP] += gap
    is_scar = rng.random() < 0.5
    _press_on(stack, gap, 1, rng)

    def paint(canvas: Canvas) -> None:
        inside, thick = canvas.inside(Slab.SUBRETINAL_GAP), ramp(gap - 6, 10)
        tissue = canvas.tissue(rng.uniform(0.7, 1.15) if is_scar else rng.uniform(0.4, 0.8), rng)
        if is_scar:  # its top is the brightest, and fibrous bands run through it
            depth = canvas.below(Slab.SUBRETINAL_GAP).clip(0)
            tissue *= 1 - rng.uniform(0, 0.55) * ramp(depth - rng.uniform(8, 30), 25)
            tissue *= 1 + rng.uniform(0, 0.2) * mottle(depth.shape, 60, 2.5, rng)
        canvas.fill(inside, tissue)
        canvas.fill(
            canvas.inside(Slab.ISE) * thick * rng.uniform(0.3, 1), tissue * rng.uniform(0.5, 1)
        )
        if is_scar:  # the RPE is lost in it
            canvas.fill(canvas.inside(Slab.RPE) * thick * rng.uniform(0.5, 1), tissue)
        canvas.fluid[inside > 0.5] = AllowedClasses.DRY | AllowedClasses.PED * is_scar
        _shade(canvas, Slab.SUBRETINAL_GAP, gap, rng.uniform(0.002, 0.02), rng)

    return paint


def _drusen(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    gap = np.zeros(stack.thickness.shape[1])
    for _ in range(rng.integers(1, 9)):
        half_width = log_uniform(4, 30, rng)
        dome = _dome(stack, site.center + rng.normal(0, 60), half_width, rng)
        gap = np.maximum(gap, dome * max(3, half_width * rng.uniform(0.3, 1.1)))
    return _lift_rpe(stack, gap, rng.uniform(0.3, 0.7), rng)


def _detached_rpe(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """Serous and smooth, or fibrovascular and uneven."""
    is_serous = rng.random() < 0.3
    half_width, height = _size(stack, site, 20, (0.4, 1.8) if is_serous else (0.06, 1.3), rng)
    gap = _dome(stack, site.center, half_width, rng) * max(5, height)
    if not is_serous:
        uneven = rng.uniform(0.05, 0.35) * _ripple(stack, rng.uniform(12, 40), rng)
        gap = (gap + uneven * gap.clip(0, 35)).clip(0)
    return _lift_rpe(stack, gap, rng.uniform(0, 0.15) if is_serous else rng.uniform(0.3, 0.75), rng)


def _lift_rpe(stack: Restacking, gap: Profile, brightness: float, rng: Random) -> Painter:
    stack.thickness[Slab.SUB_RPE_GAP] += gap
    stack.thickness[Slab.ISE] *= 1 - rng.uniform(0, 0.6) * (gap / 12).clip(0, 1)
    _press_on(stack, gap, 1.2, rng)

    def paint(canvas: Canvas) -> None:
        inside, depth = canvas.inside(Slab.SUB_RPE_GAP), canvas.below(Slab.SUB_RPE_GAP)
        filling = canvas.tissue(brightness, rng)
        if brightness > 0.2 and rng.random() < 0.3:
            filling = canvas.choroid * rng.uniform(0.8, 1.3)
        if (
            gap.max() > 25 and rng.random() < 0.5
        ):  # tissue hangs from the RPE, over a cleft of fluid
            reach = rng.uniform(0.2, 0.9) + 0.25 * _ripple(stack, rng.uniform(5, 40), rng)
            solid = ramp((gap * reach).astype(np.float32) - depth, rng.uniform(3, 25))
            hanging = canvas.tissue(rng.uniform(0.2, 0.7), rng)
            filling = canvas.vitreous + solid * (hanging - canvas.vitreous)
        canvas.fill(inside, filling)
        # Bared, Bruch's membrane is a thin line, and is often lost in the lesion's shadow.
        line = ramp(2.2 - np.abs(canvas.below(Slab.MEMBRANE) - 0.5), 1.5) * ramp(gap - 4, 4)
        canvas.fill(line * rng.uniform(0, 0.9), (filling + canvas.choroid) / 2)
        is_near = (gap > 0.5) & (depth > -8) & (canvas.below(Slab.MEMBRANE) < 2)
        canvas.label(inside, AllowedClasses.PED, is_near)
        _shade(canvas, Slab.SUB_RPE_GAP, gap, log_uniform(0.002, 0.035, rng), rng)

    return paint


def _shade(canvas: Canvas, slab: int, gap: Profile, per_row: float, rng: Random) -> None:
    """A lesion dims what lies in it and under it, in streaks, and leaves the noise as it is."""
    streaks = np.exp(rng.uniform(0, 0.5) * mottle((1, len(gap)), 9, rng.uniform(2, 12), rng))
    crossed = np.minimum(canvas.below(slab).clip(0), gap.astype(np.float32))
    per_row = min(per_row, rng.uniform(1, 3) / (gap.max() + 1))
    canvas.fill(1 - np.exp(-per_row * streaks * crossed), canvas.vitreous)


def _oedema(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """The nuclear layers swell, and hold cysts between thin walls."""
    half_width, height = _size(stack, site, 25, (0.2, 1.4), rng)
    swelling = _dome(stack, site.center, half_width, rng) * height
    inner = rng.uniform(0.1, 0.6)
    stack.thickness[Slab.INL] += inner * swelling
    stack.thickness[Slab.ONL] += (1 - inner) * swelling
    spans = [(Slab.INL, Slab.OPL), (Slab.ONL, Slab.ISE)]

    def paint(canvas: Canvas) -> None:
        swollen, cysts = ramp(swelling - 10, 20), np.zeros_like(canvas.rows)
        for slab in (Slab.INL, Slab.ONL):  # stretched speckle would give the lesion away
            canvas.image += canvas.inside(slab) * swollen * canvas.vitreous * 0.7
        for top, bottom in spans:
            across, width = _cells(len(swelling), rng.uniform(3, 14), swelling, rng)
            height = (canvas.edges[bottom] - canvas.edges[top]) * rng.uniform(0.25, 0.48)
            height *= swollen * (1 + 0.25 * _ripple(stack, 10, rng)).clip(0, 1)
            middle = canvas.edges[top] + height + 1
            cysts = np.maximum(cysts, _cyst(canvas, across, width, middle, height))
        if rng.random() < 0.5:  # one large cyst fills the retina's depth
            width = np.full(len(swelling), rng.uniform(0.15, 0.5) * min(half_width, 110))
            top, bottom = (
                canvas.edges[rng.integers(Slab.GCIPL, Slab.OPL)] + 2,
                canvas.edges[Slab.ISE],
            )
            height = (bottom - top) * rng.uniform(0.36, 0.49)
            across = (np.arange(len(swelling)) - site.center) / width
            cysts *= 1 - _cyst(canvas, across / 1.12, width, top + height, height + 2)
            cysts = np.maximum(cysts, _cyst(canvas, across, width, top + height, height))
        turbid = rng.uniform(0.1, 0.3) if rng.random() < 0.25 else rng.uniform(0, 0.1)
        walls = np.maximum(canvas.tissue(rng.uniform(0.25, 0.45), rng), canvas.image[0])
        canvas.fill(canvas.inside(Slab.ONL) * swollen * rng.uniform(0.3, 1), walls)
        canvas.fill(cysts, canvas.vitreous + turbid)
        canvas.fluid[(canvas.inside(Slab.ONL) + canvas.inside(Slab.INL)) * swollen > 0.5] = (
            AllowedClasses.DRY
        )
        canvas.label(cysts, AllowedClasses.IRF)
        _shade(canvas, Slab.INL, swelling, rng.uniform(0, 0.012), rng)

    return paint


def _cells(columns: int, width: float, swelling: Profile, rng: Random) -> tuple[Profile, Profile]:
    """Each column's place in its cyst, from -1 to 1, and that cyst's half width."""
    widths = width * (0.5 + swelling / 50) * np.exp(0.4 * mottle((1, columns), 9, 15, rng)[0])
    phase = np.cumsum(0.5 / widths)
    is_solid = rng.random(int(phase[-1]) + 1) < 0.25
    across = (phase % 1 * 2 - 1) * (1 + rng.uniform(0.6, 2) / widths)
    return np.where(is_solid[phase.astype(int)], 2, across), widths


def _cyst(
    canvas: Canvas, across: Profile, width: Profile, middle: Pixels, height: Pixels
) -> Pixels:
    """The share of each pixel in rounded pockets of the given half width and half height."""
    reach = height * (1 - np.abs(across).clip(0, 1) ** 2.5) ** 0.4
    side = ramp((1 - np.abs(across)) * width, 1.5) * (height > 2)
    return np.asarray(ramp(reach.astype(np.float32) - np.abs(canvas.rows - middle), 2) * side)


def _atrophy(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """The photoreceptors and the RPE are lost, and more light reaches the choroid."""
    lost = (_dome(stack, site.center, log_uniform(15, 200, rng), rng) * rng.uniform(2, 6)).clip(
        0, 1
    )
    thinned = ndimage.gaussian_filter1d(lost, 5, mode="nearest")
    for slab, least in ((Slab.ONL, 0.1), (Slab.ISE, 0.05), (Slab.RPE, 0.3)):
        stack.thickness[slab] *= 1 - thinned * (1 - rng.uniform(least, least + 0.4))

    def paint(canvas: Canvas) -> None:
        share, depth = lost.astype(np.float32), canvas.below(Slab.MEMBRANE + 1)
        outer = ramp(canvas.below(Slab.ISE), 2) * ramp(-1 - depth, 2)
        canvas.image *= 1 - outer * share * rng.uniform(0.1, 0.5)
        streaks = (1 + 0.3 * mottle((1, len(lost)), 9, rng.uniform(2, 10), rng)).clip(0)
        gain = ramp(depth - 2, 3) * share * streaks * np.exp(-depth.clip(0) / rng.uniform(40, 120))
        canvas.image += gain * (canvas.image * rng.uniform(0.2, 0.9) + rng.uniform(0.05, 0.35))

    return paint


def _hole(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """A full-thickness macular hole. Its floor is the bare RPE."""
    distance = np.abs(np.arange(stack.thickness.shape[1]) - site.center) - rng.uniform(6, 50)
    lip = 1 - rng.uniform(0.05, 0.4) * (1 - distance / rng.uniform(8, 30)).clip(0, 1) ** 2
    stack.thickness[: Slab.RPE] *= lip * (distance / rng.uniform(1, 4)).clip(0.002, 1)

    def paint(canvas: Canvas) -> None:
        """The lips overhang: the hole is wider at its floor."""
        undercut = rng.uniform(0, 0.7) * (canvas.below(Slab.RPE) + rng.uniform(10, 45))
        gap = ramp(undercut - distance, 2) * ramp(-1 - canvas.below(Slab.RPE), 2)
        canvas.fill(gap, canvas.vitreous)
        is_covered = (gap > 0.3) & (distance > 0)
        canvas.fluid[is_covered] = AllowedClasses.DRY | AllowedClasses.IRF | AllowedClasses.SRF
        canvas.fluid[:, distance <= 0] = AllowedClasses.DRY

    return paint


Lesion = Callable[[Restacking, LesionSite, Random], Painter]
# Each disease's lesions, from the deepest up, and its weight.
_DISEASES: list[tuple[tuple[Lesion, ...], float]] = [
    ((_subretinal_fluid,), 4),
    ((_drusen,), 2),
    ((_detached_rpe,), 3),
    ((_detached_rpe, _subretinal_fluid), 3),
    ((_detached_rpe, _oedema), 1),
    ((_detached_rpe, _subretinal_tissue), 1.5),
    ((_subretinal_tissue,), 2),
    ((_subretinal_tissue, _oedema), 1.5),
    ((_oedema,), 1.5),
    ((_subretinal_fluid, _oedema), 2),
    ((_atrophy,), 1.2),
    ((_drusen, _atrophy), 0.8),
    ((_oedema, _hole), 1.5),
]
