"""Synthesize lesions in dry, traced retinas, so that every surface around them is known.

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
    """A crop that lesions are painted on. `rows` holds each pixel's restacked (target) row."""

    image: Pixels
    fluid: NDArray[np.uint8]
    rows: Pixels
    edges: Pixels  # the target row of each slab's top
    vitreous: Pixels  # texture from the B-scan's vitreous, with a median of about 0
    choroid: Pixels

    def below(self, slab: int) -> Pixels:
        """Each pixel's depth below the top of a slab, in rows; negative above it."""
        return np.asarray(self.rows - self.edges[slab])

    def inside(self, slab: int) -> Pixels:
        """The share of each pixel that lies in a slab."""
        height = self.edges[slab + 1] - self.edges[slab]
        depth = np.minimum(self.below(slab), -self.below(slab + 1))
        return np.asarray(np.minimum(ramp(depth, 2), height / 2))

    def fill(self, share: Pixels, value: Pixels) -> None:
        """Blend `value` into the image, with `share` as each pixel's opacity."""
        self.image += share * (value - self.image)

    def label(self, share: Pixels, classes: int, near: NDArray[np.bool_] | None = None) -> None:
        """Label the pixels that a lesion mostly covers. At its edge, only allow its classes too.

        An expert's outline might include or omit the edge, which `near` can give explicitly.
        """
        self.fluid[share > 0.05 if near is None else near] |= np.uint8(classes)
        self.fluid[share > 0.6] = classes

    def tissue(self, brightness: float, rng: Random) -> Pixels:
        """Draw a layered, speckled texture, like that of a neovascular membrane or a clot."""
        shape = self.rows.shape
        layers = mottle(shape, rng.uniform(2, 8), rng.uniform(6, 40), rng) * rng.uniform(0.03, 0.2)
        speckle = mottle(shape, 1.3, 1.3, rng) * rng.uniform(0.03, 0.16)
        return np.asarray(brightness * (1 + layers + speckle) + self.vitreous)


class LesionSite(NamedTuple):
    """Where in a crop a disease's lesions lie, and how tall each may be."""

    center: float  # a column of the crop
    tallest: float  # the most rows by which one lesion may lift the retina


Painter = Callable[[Canvas], None]


@dataclass
class Lesions:
    """The lesions of one crop: its restacked layers, and the functions that paint them."""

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
        """Paint the lesions into `image` and `fluid`, with textures from the B-scan `source`."""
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
        edges = self.stack.edges().astype(np.float32)
        canvas = Canvas(image, fluid, rows, edges, vitreous, choroid)
        for painter in self.painters:
            painter(canvas)


def draw_lesions(stack: Restacking, rows: int, rng: Random) -> Lesions:
    """Choose a disease at random, and open its lesions in `stack`, sized for a crop of `rows`."""
    kinds, weights = zip(*_DISEASES, strict=True)
    center = rng.uniform(0.15, 0.85) * stack.thickness.shape[1]
    chosen = kinds[rng.choice(len(kinds), p=np.divide(weights, sum(weights)))]
    site = LesionSite(center, max(40, (rows - 100) / len(chosen) ** 0.5))
    return Lesions(stack, [lesion(stack, site, rng) for lesion in chosen])


def _draw_size(
    stack: Restacking,
    site: LesionSite,
    min_width: float,
    slopes: tuple[float, float],
    rng: Random,
) -> tuple[float, float]:
    """Draw a lesion's half width and height. Two in five are about as large as the crop allows."""
    widest = max(min_width + 1, 0.6 * stack.thickness.shape[1])
    if rng.random() < 0.4:
        half_width = rng.uniform(0.4, 1) * widest
        return half_width, min(rng.uniform(0.35, 1) * site.tallest, slopes[1] * half_width)
    half_width = log_uniform(min_width, widest, rng)
    return half_width, float(np.clip(half_width * log_uniform(*slopes, rng), 3, site.tallest))


def _dome(stack: Restacking, center: float, half_width: float, rng: Random) -> Profile:
    """A lopsided height profile, from 0 at its foot to about 1 at `center`."""
    across = np.arange(stack.thickness.shape[1]) - center
    across = across / half_width / np.where(across > 0, *np.exp(rng.normal(0, 0.2, 2)))
    return np.asarray((1 - across**2).clip(0) ** rng.uniform(0.7, 2))


def _ripple(stack: Restacking, columns: float, rng: Random) -> Profile:
    """Smooth noise along the crop, with bumps about `columns` wide."""
    noise = mottle((1, stack.thickness.shape[1]), 9, columns, rng)[0].astype(float)
    return np.asarray(ndimage.gaussian_filter1d(noise, columns / 4, mode="nearest"))


def _compress_onl(stack: Restacking, gap: Profile, max_share: float, rng: Random) -> None:
    """Thin the outer nuclear layer over a lesion, so that the inner retina rises less."""
    nuclear = stack.thickness[Slab.ONL]
    nuclear -= np.minimum(gap * rng.uniform(0, max_share), nuclear * rng.uniform(0.3, 0.8))


def _subretinal_fluid(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """A dome of SRF between the photoreceptors and the RPE, sometimes with a clot in it."""
    half_width, height = _draw_size(stack, site, 12, (0.05, 1), rng)
    dome = _dome(stack, site.center + rng.normal(0, 25), half_width, rng)
    lift, under = height * dome, stack.thickness[Slab.SUB_RPE_GAP]
    gap = (lift + under.max() * dome * rng.uniform(0, 1) - under * (dome > 0)).clip(0)
    stack.thickness[Slab.SUBRETINAL_GAP] += gap
    _compress_onl(stack, gap, 0.4, rng)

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
    half_width, height = _draw_size(stack, site, 15, (0.15, 0.8), rng)
    gap = _dome(stack, site.center, half_width, rng) * min(height, 130)
    gap = (gap + 0.15 * _ripple(stack, 25, rng) * gap.clip(0, 35)).clip(0)
    stack.thickness[Slab.SUBRETINAL_GAP] += gap
    is_scar = rng.random() < 0.5
    _compress_onl(stack, gap, 1, rng)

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
    """One to eight small elevations of the RPE."""
    gap = np.zeros(stack.thickness.shape[1])
    for _ in range(rng.integers(1, 9)):
        half_width = log_uniform(4, 30, rng)
        dome = _dome(stack, site.center + rng.normal(0, 60), half_width, rng)
        gap = np.maximum(gap, dome * max(3, half_width * rng.uniform(0.3, 1.1)))
    return _lift_rpe(stack, gap, rng.uniform(0.3, 0.7), rng)


def _detached_rpe(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """A pigment epithelial detachment: serous and smooth, or fibrovascular and uneven."""
    is_serous = rng.random() < 0.3
    half_width, height = _draw_size(stack, site, 20, (0.4, 1.8) if is_serous else (0.06, 1.3), rng)
    gap = _dome(stack, site.center, half_width, rng) * max(5, height)
    if not is_serous:
        uneven = rng.uniform(0.05, 0.35) * _ripple(stack, rng.uniform(12, 40), rng)
        gap = (gap + uneven * gap.clip(0, 35)).clip(0)
    return _lift_rpe(stack, gap, rng.uniform(0, 0.15) if is_serous else rng.uniform(0.3, 0.75), rng)


def _lift_rpe(stack: Restacking, gap: Profile, brightness: float, rng: Random) -> Painter:
    """Lift the RPE off Bruch's membrane by `gap`, and fill and label the space as PED."""
    stack.thickness[Slab.SUB_RPE_GAP] += gap
    stack.thickness[Slab.ISE] *= 1 - rng.uniform(0, 0.6) * (gap / 12).clip(0, 1)
    _compress_onl(stack, gap, 1.2, rng)

    def paint(canvas: Canvas) -> None:
        inside, depth = canvas.inside(Slab.SUB_RPE_GAP), canvas.below(Slab.SUB_RPE_GAP)
        filling = canvas.tissue(brightness, rng)
        if brightness > 0.2 and rng.random() < 0.3:
            filling = canvas.choroid * rng.uniform(0.8, 1.3)
        if gap.max() > 25 and rng.random() < 0.5:  # tissue hangs from the RPE, over fluid
            reach = rng.uniform(0.2, 0.9) + 0.25 * _ripple(stack, rng.uniform(5, 40), rng)
            solid = ramp((gap * reach).astype(np.float32) - depth, rng.uniform(3, 25))
            hanging = canvas.tissue(rng.uniform(0.2, 0.7), rng)
            filling = canvas.vitreous + solid * (hanging - canvas.vitreous)
        canvas.fill(inside, filling)
        # Without the RPE on it, Bruch's membrane is a thin line, often lost in the lesion's shadow.
        line = ramp(2.2 - np.abs(canvas.below(Slab.MEMBRANE) - 0.5), 1.5) * ramp(gap - 4, 4)
        canvas.fill(line * rng.uniform(0, 0.9), (filling + canvas.choroid) / 2)
        is_near = (gap > 0.5) & (depth > -8) & (canvas.below(Slab.MEMBRANE) < 2)
        canvas.label(inside, AllowedClasses.PED, is_near)
        _shade(canvas, Slab.SUB_RPE_GAP, gap, log_uniform(0.002, 0.035, rng), rng)

    return paint


def _shade(canvas: Canvas, slab: int, gap: Profile, per_row: float, rng: Random) -> None:
    """Cast a lesion's streaked shadow on what lies in and under it, without dimming the noise."""
    streaks = np.exp(rng.uniform(0, 0.5) * mottle((1, len(gap)), 9, rng.uniform(2, 12), rng))
    crossed = np.minimum(canvas.below(slab).clip(0), gap.astype(np.float32))
    per_row = min(per_row, rng.uniform(1, 3) / (gap.max() + 1))
    canvas.fill(1 - np.exp(-per_row * streaks * crossed), canvas.vitreous)


def _edema(stack: Restacking, site: LesionSite, rng: Random) -> Painter:
    """Cystoid oedema: the nuclear layers swell, and hold cysts of IRF between thin walls."""
    half_width, height = _draw_size(stack, site, 25, (0.2, 1.4), rng)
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
            across, width = _cysts(len(swelling), rng.uniform(3, 14), swelling, rng)
            height = (canvas.edges[bottom] - canvas.edges[top]) * rng.uniform(0.25, 0.48)
            height *= swollen * (1 + 0.25 * _ripple(stack, 10, rng)).clip(0, 1)
            middle = canvas.edges[top] + height + 1
            cysts = np.maximum(cysts, _cyst(canvas, across, width, middle, height))
        if rng.random() < 0.5:  # one large cyst fills the retina's depth
            width = np.full(len(swelling), rng.uniform(0.15, 0.5) * min(half_width, 110))
            top = canvas.edges[rng.integers(Slab.GCIPL, Slab.OPL)] + 2
            bottom = canvas.edges[Slab.ISE]
            height = (bottom - top) * rng.uniform(0.36, 0.49)
            across = (np.arange(len(swelling)) - site.center) / width
            cysts *= 1 - _cyst(canvas, across / 1.12, width, top + height, height + 2)
            cysts = np.maximum(cysts, _cyst(canvas, across, width, top + height, height))
        turbid = rng.uniform(0.1, 0.3) if rng.random() < 0.25 else rng.uniform(0, 0.1)
        walls = np.maximum(canvas.tissue(rng.uniform(0.25, 0.45), rng), canvas.image[0])
        canvas.fill(canvas.inside(Slab.ONL) * swollen * rng.uniform(0.3, 1), walls)
        canvas.fill(cysts, canvas.vitreous + turbid)
        nuclear = canvas.inside(Slab.ONL) + canvas.inside(Slab.INL)
        canvas.fluid[nuclear * swollen > 0.5] = AllowedClasses.DRY
        canvas.label(cysts, AllowedClasses.IRF)
        _shade(canvas, Slab.INL, swelling, rng.uniform(0, 0.012), rng)

    return paint


def _cysts(columns: int, width: float, swelling: Profile, rng: Random) -> tuple[Profile, Profile]:
    """Each column's position in its cyst, from -1 to 1, and that cyst's half width."""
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
    """Outer retinal atrophy: the photoreceptors and RPE are lost, and the choroid is brighter."""
    dome = _dome(stack, site.center, log_uniform(15, 200, rng), rng)
    lost = (dome * rng.uniform(2, 6)).clip(0, 1)
    thinned = ndimage.gaussian_filter1d(lost, 5, mode="nearest")
    for slab, min_left in ((Slab.ONL, 0.1), (Slab.ISE, 0.05), (Slab.RPE, 0.3)):
        stack.thickness[slab] *= 1 - thinned * (1 - rng.uniform(min_left, min_left + 0.4))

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
        """Undercut the hole's edges, so that it is wider at its floor."""
        undercut = rng.uniform(0, 0.7) * (canvas.below(Slab.RPE) + rng.uniform(10, 45))
        gap = ramp(undercut - distance, 2) * ramp(-1 - canvas.below(Slab.RPE), 2)
        canvas.fill(gap, canvas.vitreous)
        is_covered = (gap > 0.3) & (distance > 0)
        canvas.fluid[is_covered] = AllowedClasses.DRY | AllowedClasses.IRF | AllowedClasses.SRF
        canvas.fluid[:, distance <= 0] = AllowedClasses.DRY

    return paint


# A lesion changes the layers' thickness at once, and returns the function that paints it later.
Lesion = Callable[[Restacking, LesionSite, Random], Painter]
# Each disease's lesions, from the deepest up, and its sampling weight.
_DISEASES: list[tuple[tuple[Lesion, ...], float]] = [
    ((_subretinal_fluid,), 4),
    ((_drusen,), 2),
    ((_detached_rpe,), 3),
    ((_detached_rpe, _subretinal_fluid), 3),
    ((_detached_rpe, _edema), 1),
    ((_detached_rpe, _subretinal_tissue), 1.5),
    ((_subretinal_tissue,), 2),
    ((_subretinal_tissue, _edema), 1.5),
    ((_edema,), 1.5),
    ((_subretinal_fluid, _edema), 2),
    ((_atrophy,), 1.2),
    ((_drusen, _atrophy), 0.8),
    ((_edema, _hole), 1.5),
]
