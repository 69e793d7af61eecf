// The en-face pictures, with a pixel for each A-scan and a row for each B-scan in spatial order.

/** @import { Segmentation, State } from "./segmentation.js" */
/** @import { Layout, Numbers } from "./types.js" */
import { clamp, mix } from "./arithmetic.js";
import { pack, toPicture } from "./dom.js";
import { FLUID_RGB } from "./overlay.js";
import { BM, FLUID, ILM, LAYERS, TOTAL } from "./segmentation.js";

/** @type {Record<string, {top: number, bottom: number, um: number[]}>} */
const THICKNESS_MAPS = {
  total: { top: ILM, bottom: BM, um: [200, 500] },
  GCIPL: { top: 1, bottom: 2, um: [0, 120] },
  RNFL: { top: ILM, bottom: 1, um: [0, 120] },
};
const OPAQUE_FLUID_UM = 100;
// Viridis, as in the report.
const STOPS = [
  [68, 1, 84],
  [71, 45, 123],
  [59, 82, 139],
  [44, 114, 142],
  [33, 145, 140],
  [40, 174, 128],
  [94, 201, 98],
  [173, 220, 48],
  [253, 231, 37],
];
const COLORS = new Uint32Array(256).map((_, level) => {
  const at = (level / 256) * (STOPS.length - 1);
  const [low, high] = STOPS.slice(Math.floor(at));
  return pack(low.map((each, channel) => Math.round(mix(each, high[channel], at % 1))));
});

/**
 * Return the range of a thickness map in µm. That of the total widens to take in a swollen retina.
 * @type {(name: string, numbers: Numbers | null) => number[] | null}
 */
export function rangeOf(name, numbers) {
  if (name !== "total") return THICKNESS_MAPS[name]?.um ?? null;
  const [low, high] = THICKNESS_MAPS.total.um;
  const zones = Object.values(numbers?.thickness_um?.total ?? {});
  return [low, Math.max(high, ...zones.map((um) => 100 * Math.ceil((um ?? 0) / 100 + 0.5)))];
}

/** @type {(layout: Layout, grays: Uint8Array) => HTMLCanvasElement} */
export function projectionPicture({ order, columns }, grays) {
  const pixels = new Uint32Array(grays.length).map((_, at) => {
    const gray = grays[(order[Math.floor(at / columns)] - 1) * columns + (at % columns)];
    return pack([gray, gray, gray]);
  });
  return toPicture(pixels, columns);
}

/**
 * Make a thickness map or the fluid map. It is transparent where nothing is measured.
 * @type {(segmentation: Segmentation, state: State, name: string, um: number[] | null) => HTMLCanvasElement}
 */
export function mapPicture(segmentation, state, name, um) {
  const { order, columns } = segmentation.layout;
  const pixels = new Uint32Array(order.length * columns);
  order.forEach((frame, index) => {
    if (state.excluded.includes(frame)) return;
    const colors = um ? thicknessColors(segmentation, state, frame, name, um) : fluidColors(segmentation, state, frame);
    pixels.set(colors, index * columns);
  });
  return toPicture(pixels, columns);
}

/** @type {(segmentation: Segmentation, state: State, frame: number, name: string, um: number[]) => Uint32Array} */
function thicknessColors(segmentation, state, frame, name, um) {
  const { top, bottom } = THICKNESS_MAPS[name];
  const [upper, lower] = [top, bottom].map((each) => segmentation.line(state, frame, each));
  const bit = name === "total" ? TOTAL : LAYERS;
  return new Uint32Array(segmentation.trust(state, frame)).map((bits, column) => {
    const thickness = (lower[column] - upper[column]) * segmentation.layout.axial_mm * 1000;
    const level = clamp(Math.round((255 * (thickness - um[0])) / (um[1] - um[0])), 0, 255);
    return bits & bit ? COLORS[level] : 0;
  });
}

/**
 * Colour each A-scan as its deepest fluid.
 * @type {(segmentation: Segmentation, state: State, frame: number) => Uint32Array}
 */
function fluidColors(segmentation, state, frame) {
  const { columns, axial_mm } = segmentation.layout;
  if (!segmentation.mayHaveFluid(state, frame)) return new Uint32Array(columns);
  const all = segmentation.fluidDepths(state, frame);
  return new Uint32Array(segmentation.trust(state, frame)).map((bits, column) => {
    const depths = FLUID_RGB.map((_, fluid) => all[fluid * columns + column]);
    const deepest = Math.max(...depths);
    if (!(deepest && bits & FLUID)) return 0;
    const share = Math.min((deepest * axial_mm * 1000) / OPAQUE_FLUID_UM, 1);
    return pack(FLUID_RGB[depths.indexOf(deepest)], mix(130, 255, share));
  });
}
