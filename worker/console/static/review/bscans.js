// Fetch a scan's B-scans, and those about the current one before they are wanted.

/** @import { ScanApi } from "./api.js" */
/** @import { PixelLayout } from "./types.js" */

const MAX_CACHED = 160;
const STRIPS = 8;

/**
 * @typedef {object} Bscan
 * @property {number} frame
 * @property {Uint8Array} grays
 * @property {number} middleRow The middle of the retina, which the view follows.
 * @property {number} tiltRows How far the retina rises or falls across the B-scan.
 */

export class Bscans {
  /** @type {Map<number, Promise<Bscan>>} */
  #cached = new Map();
  /** @type {number[]} */
  #wanted = [];
  #isFetching = false;
  #api;
  #size;

  /**
   * @param {ScanApi} api
   * @param {PixelLayout} size
   */
  constructor(api, size) {
    this.#api = api;
    this.#size = size;
  }

  /** @param {number} frame */
  get(frame) {
    const bscan = this.#cached.get(frame) ?? this.#fetch(frame);
    this.#cached.delete(frame);
    this.#cached.set(frame, bscan);
    if (this.#cached.size > MAX_CACHED) this.#cached.delete([...this.#cached.keys()][0]);
    return bscan;
  }

  /**
   * Fetch these frames one at a time, in place of any that were still to be fetched.
   * @param {number[]} frames
   */
  async prefetch(frames) {
    this.#wanted = frames.filter((each) => !this.#cached.has(each));
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (let next = this.#wanted.shift(); next; next = this.#wanted.shift()) {
      await this.get(next).catch(() => this.#wanted.splice(0)); // reported when it is shown
    }
    this.#isFetching = false;
  }

  /** @param {number} frame */
  async #fetch(frame) {
    try {
      const grays = new Uint8Array(await this.#api.bytes(`pixels/${frame}`));
      return { frame, grays, ...findRetina(grays, this.#size) };
    } catch (error) {
      this.#cached.delete(frame);
      throw error;
    }
  }
}

/**
 * Locate the retina by its brightness, so that the view does not depend on lines that may be wrong.
 * @param {Uint8Array} grays
 * @param {PixelLayout} size
 */
function findRetina(grays, { rows, columns }) {
  const middles = Array.from({ length: STRIPS }, (_, strip) => {
    const profile = new Float32Array(rows);
    const [start, stop] = [strip, strip + 1].map((each) => Math.floor((each * columns) / STRIPS));
    for (let row = 0; row < rows; row++) {
      for (let column = start; column < stop; column += 2) {
        const gray = grays[row * columns + column];
        profile[row] += gray < 255 ? gray : 0; // some devices pad with white
      }
    }
    const mean = profile.reduce((sum, each) => sum + each) / rows;
    const weights = profile.map((each) => Math.max(each - mean, 0) ** 2);
    const total = weights.reduce((sum, each) => sum + each);
    return total ? weights.reduce((sum, each, row) => sum + each * row, 0) / total : rows / 2;
  });
  const [top, bottom] = [Math.min(...middles), Math.max(...middles)];
  return { middleRow: (top + bottom) / 2, tiltRows: bottom - top };
}
