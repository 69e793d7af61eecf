"""Draw the maps of thickness, fluid, change and deviation, each with its title and legend."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ai.comparison.registration import turned
from ai.core.anatomy import Eye, Fluid, Layer
from ai.core.findings import TOTAL, Findings
from ai.core.norms import Band, Rank
from dicom_io.writing.codes import SEGMENT_STYLES
from worker.rendering import colors
from worker.rendering.alignment import Alignment
from worker.rendering.backdrop import HALF_MM
from worker.rendering.colors import BAND_STYLES, NO_DATA, Pixels, blended, draw_key, stripes
from worker.rendering.drawing import CENTER, FAINT, INK, WHITE, Box
from worker.rendering.en_face import SIDE, EnFace, backdrop_pixels, enlarged, mesh_map
from worker.rendering.nerve_summary import ranks_of
from worker.rendering.pictures import Pictures

_MIN_FLUID_UM, _OPAQUE_FLUID_UM, _DARKEST_FLUID_UM = 5, 80, 450
_DEEP_IRF = (96, 0, 10)
_DOTS = np.logical_and.outer(*[np.arange(SIDE) % 8 < 2] * 2)
_MIN_LABELED_MM2 = 0.15  # a smaller area of change gets no number


def draw_total(box: Box, findings: Findings, pictures: Pictures | None) -> None:
    view = EnFace.under(box, "Retinal thickness, µm", _eye(findings))
    _paint_thickness(view, colors.TOTAL_SCALE, pictures, pictures.total_um if pictures else None)
    view.draw_etdrs((findings.thickness_um or {})[TOTAL])


def draw_gcipl(
    box: Box, findings: Findings, pictures: Pictures | None, ranks: Mapping[str, Rank] | None = None
) -> None:
    """Draw the GCIPL map. Pass `ranks` only on a page that has their key and their reference."""
    view = EnFace.under(box, "GCIPL, µm", _eye(findings))
    _paint_thickness(view, colors.GCIPL_SCALE, pictures, pictures.gcipl_um if pictures else None)
    view.draw_sectors((findings.thickness_um or {})[Layer.GCIPL], ranks or {})


def draw_fluid(box: Box, findings: Findings, pictures: Pictures | None) -> None:
    """Draw where each fluid lies, and the lines of the B-scans that the page shows."""
    view = EnFace.under(box, "Fluid", _eye(findings))
    if not pictures or pictures.fluid_um is None:
        view.say("No fluid map is stored", "with this result.")
        return
    heights = np.array([enlarged(each) for each in pictures.fluid_um])
    pixels = _with_fluid(backdrop_pixels(pictures), np.nan_to_num(heights))
    view.paint(_without_data(pixels, np.isnan(heights[0])), knows_up=pictures.knows_up)
    view.draw_circles()
    for name, bscan in zip("AB", pictures.bscans[: pictures.shown], strict=False):
        _mark_bscan(view, name, bscan.offset_mm, pictures.angle_deg)
    gray, full = np.full((18, 22, 3), 200, np.float32), np.zeros((18, 22))
    full[1:-1, 1:-1] = _OPAQUE_FLUID_UM
    swatches = (_with_fluid(gray, np.multiply.outer(e, full)) for e in np.eye(len(Fluid)))
    names = ("IRF", "SRF", "RPE elevation")
    draw_key(view.legend, list(zip(swatches, names, strict=True)))
    over = f"Over {pictures.backdrop.name}. " if pictures.backdrop else ""
    view.legend.write(f"{over}Darker: higher. Dots: no data.", 6, down=11, color=FAINT)


def draw_change(box: Box, findings: Findings, alignment: Alignment | None) -> None:
    """Draw where the retina is thicker or thinner than at the last visit, beyond noise."""
    assert findings.change is not None
    view = EnFace.under(box, f"Change since {findings.change.last_visit}, µm", _eye(findings))
    if not alignment:
        view.say("The last visit's map is not stored,", "or cannot be laid on this one.")
        return
    um = enlarged(change := alignment.change_um())
    opacity = 0.92 * (abs(np.nan_to_num(um)) / 20).clip(0, 1)
    pixels = blended(backdrop_pixels(alignment.now), colors.CHANGE_SCALE(um), opacity)
    pixels = _without_data(colors.hatched(pixels, um > 10), np.isnan(um))
    view.paint(pixels, knows_up=alignment.now.knows_up)
    view.draw_circles()
    _label_peaks(view, np.nan_to_num(change))
    if not alignment.pose:
        view.label((0, -2.75), "not aligned: may miss change", 6)
    colors.CHANGE_SCALE.draw_bar(view.legend, is_signed=True)


def draw_deviation(box: Box, findings: Findings, pictures: Pictures) -> None:
    """Draw where GCIPL is under the reference's 5th and 1st percentiles."""
    view, mesh = EnFace.under(box, "Deviation for age", _eye(findings)), pictures.deviation
    assert mesh is not None
    bands, pixels = mesh_map(mesh.points, mesh.triangles, mesh.bands), backdrop_pixels(pictures)
    thin = Band.BELOW_1, Band.BELOW_5
    pixels = blended(pixels, WHITE, np.full(bands.shape, 0.45))  # or yellow is lost in grey print
    for index, band in enumerate(thin):
        pixels = _outlined(blended(pixels, BAND_STYLES[band].fill, bands == index), bands <= index)
    view.paint(_without_data(pixels, np.isnan(bands)), knows_up=pictures.knows_up)
    view.draw_annulus(FAINT)
    draw_key(view.legend, colors.band_key(ranks_of(findings).values(), thin))


def draw_thinning(box: Box, findings: Findings, pictures: Pictures) -> None:
    """Draw where the layer is thinner or thicker than the MS classifier's F-shape atlas."""
    view, mesh = (
        EnFace.under(box, "Against the F-shape atlas", _eye(findings)),
        pictures.thinning,
    )
    assert mesh is not None
    um = mesh_map(mesh.points, mesh.triangles, -mesh.um)
    pixels = blended(backdrop_pixels(pictures), colors.THINNING_SCALE(um), np.isfinite(um))
    view.paint(
        _outlined(colors.hatched(pixels, um > 5), np.isfinite(um)), knows_up=pictures.knows_up
    )
    colors.THINNING_SCALE.draw_bar(view.legend, is_signed=True)


def _eye(findings: Findings) -> Eye:
    assert findings.eye is not None
    return findings.eye


def _paint_thickness(
    view: EnFace, scale: colors.Scale, pictures: Pictures | None, um: NDArray[np.float16] | None
) -> None:
    if not pictures or um is None:
        view.box.fill(NO_DATA)
        view.legend.write("The map is not stored.", 6.8, CENTER, FAINT, down=2)
        return
    values = enlarged(um)
    view.paint(_without_data(scale(values), np.isnan(values)), knows_up=pictures.knows_up)
    scale.draw_bar(view.legend)


def _with_fluid(pixels: Pixels, heights: NDArray[np.floating]) -> Pixels:
    """Paint RPE elevation as stripes, SRF with an outline, and IRF darker where it is higher."""
    um = dict(zip(Fluid, heights, strict=True))
    present = {kind: each >= _MIN_FLUID_UM for kind, each in um.items()}
    for kind in (Fluid.PED, Fluid.SRF, Fluid.IRF):
        if present[kind].any():
            opacity = 0.6 + 0.4 * (um[kind] / _OPAQUE_FLUID_UM).clip(0, 1)
            if kind == Fluid.PED:
                opacity = np.where(stripes(opacity.shape), 1, 0.3 * opacity)
            pixels = blended(pixels, SEGMENT_STYLES[kind].rgb, opacity * present[kind])
    depth = np.interp(um[Fluid.IRF], (_OPAQUE_FLUID_UM, _DARKEST_FLUID_UM), (0, 0.85))
    pixels = blended(pixels, _DEEP_IRF, depth)
    return _outlined(pixels, present[Fluid.SRF])


def _outlined(pixels: Pixels, area: NDArray[np.bool_]) -> Pixels:
    return blended(pixels, INK, area & ~ndimage.binary_erosion(area)) if area.any() else pixels


def _without_data(pixels: Pixels, area: NDArray[np.bool_]) -> Pixels:
    """Cover an area with dots, which no scale's colour can be taken for."""
    pixels, at = pixels.reshape(-1, 3).copy(), np.flatnonzero(area)
    pale = pixels.take(at, 0) @ np.full(3, 0.25 / 3, np.float32) + 185
    pixels[at] = np.where(_DOTS.take(at), 120, pale)[:, None]
    return pixels.reshape(SIDE, SIDE, 3)


def _label_peaks(view: EnFace, um: NDArray[np.float32]) -> None:
    """Write the greatest rise and the greatest fall where they are."""
    pixel_mm = 2 * HALF_MM / len(um)
    smooth = ndimage.uniform_filter(um, 5)
    if not um.any():
        view.label((0, 2.2), "none beyond noise", 7)
    for sign in (1, -1):
        if (sign * um > 0).sum() * pixel_mm**2 >= _MIN_LABELED_MM2:
            peak = np.unravel_index((sign * smooth * (sign * um > 0)).argmax(), um.shape)
            mm = ((np.array(peak[::-1]) + 0.5) * pixel_mm - HALF_MM).clip(-2.4, 2.4)
            view.label(mm, f"peak {um[peak]:+.0f}".replace("-", "\N{MINUS SIGN}"), 7.5)


def _mark_bscan(view: EnFace, name: str, offset_mm: float, degrees: float) -> None:
    """Draw a B-scan's line. A and B are named at opposite ends, because they can be adjacent."""
    along = np.linspace(-2 * HALF_MM, 2 * HALF_MM, 121, dtype=np.float32)
    line = turned(np.array([along, np.full_like(along, offset_mm)]), degrees).T
    if len(line := line[abs(line).max(1) <= HALF_MM]) > 4:
        view.box.drawing.line(view.at(line[[0, -1]]), INK, 0.6)
        view.label(line[2 if name == "A" else -3], name, 7)
