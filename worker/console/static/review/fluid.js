// Paint and erase fluid.

/** @import { Segmentation, State } from "./segmentation.js" */
import { mix } from "./arithmetic.js";
import { BM, FLUID, ILM, withFrame } from "./segmentation.js";

/**
 * Move an elliptical brush from one point to another. Label 0 erases. Fluid is painted only
 * between the ILM and Bruch's membrane, so the brush need not follow them exactly.
 * @param {Segmentation} automatic
 * @param {State} state
 * @param {object} stroke
 * @param {number} stroke.frame
 * @param {number} stroke.label
 * @param {{x: number, y: number}} stroke.from
 * @param {{x: number, y: number}} stroke.to
 * @param {{x: number, y: number}} stroke.radii In columns and rows.
 */
export function paint(automatic, state, { frame, label, from, to, radii }) {
  const { rows, columns } = automatic.layout;
  const fluid = automatic.fluid(state, frame).slice();
  const [ilm, bm] = [ILM, BM].map((each) => automatic.line(state, frame, each));
  const steps = Math.ceil(3 * Math.hypot((to.x - from.x) / radii.x, (to.y - from.y) / radii.y));
  const painted = state.frames.get(frame)?.painted?.slice() ?? new Uint8Array(columns);
  let hasChanged = false;
  for (let step = 0; step <= steps; step++) {
    const [x, y] = [mix(from.x, to.x, step / (steps || 1)), mix(from.y, to.y, step / (steps || 1))];
    const stop = Math.min(x + radii.x, columns - 1);
    for (let column = Math.max(Math.ceil(x - radii.x), 0); column <= stop; column++) {
      const half = radii.y * Math.sqrt(1 - ((column - x) / radii.x) ** 2);
      const top = Math.max(y - half, label ? ilm[column] : 0, 0);
      const bottom = Math.min(y + half, label ? bm[column] - 0.5 : rows, rows - 1);
      for (let row = Math.ceil(top); row <= bottom; row++) {
        if (fluid[row * columns + column] === label) continue;
        hasChanged = true;
        painted[column] = FLUID;
        fluid[row * columns + column] = label;
      }
    }
  }
  return hasChanged ? withFrame(state, frame, { fluid, painted }) : state;
}

/** @type {(automatic: Segmentation, state: State, frame: number) => State} */
export function eraseAll(automatic, state, frame) {
  const labels = automatic.fluid(state, frame);
  if (!labels.some(Boolean)) return state;
  return withFrame(state, frame, { fluid: new Uint8Array(labels.length) });
}
