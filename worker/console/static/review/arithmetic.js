// The few numerical functions that JavaScript lacks.

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @type {(from: number, to: number, share: number) => number} */
export const mix = (from, to, share) => from + (to - from) * share;

/**
 * A weight that falls smoothly from 1 at distance 0 to 0 at `reach`.
 * @type {(distance: number, reach: number) => number}
 */
export const falloff = (distance, reach) => (1 + Math.cos(Math.PI * Math.min(Math.abs(distance) / reach, 1))) / 2;

/** @type {(values: number[]) => number} */
export const median = (values) => Float64Array.from(values).sort()[values.length >> 1];

/**
 * Return the [start, stop) spans of the indices below `length` that pass a test.
 * @param {number} length
 * @param {(index: number) => boolean} passes
 */
export function spansWhere(length, passes) {
  const spans = [];
  for (let start = 0; start < length; start++) {
    if (!passes(start)) continue;
    let stop = start + 1;
    while (stop < length && passes(stop)) stop++;
    spans.push([start, stop]);
    start = stop;
  }
  return spans;
}
