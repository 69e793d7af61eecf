// Everything that the page has loaded about one scan.

/** @import { Numbers, PixelLayout, Review } from "./types.js" */
import { ScanApi } from "./api.js";
import { Bscans } from "./bscans.js";
import { fromEdits } from "./edits.js";
import { Geometry } from "./geometry.js";
import { Segmentation, UNCORRECTED } from "./segmentation.js";

export class Scan {
  /** @type {Review | null} */
  review = null;
  /** @type {Numbers | null} */
  numbers = null;
  /** @type {Geometry | null} Of a cube. */
  geometry = null;
  /** @type {Segmentation | null} Without it, the viewer shows the SEG as a picture. */
  segmentation = null;
  state = UNCORRECTED;

  /** @param {number} id */
  static async open(id) {
    const api = new ScanApi(id);
    return new Scan(api, await api.json("pixels"));
  }

  /**
   * @param {ScanApi} api
   * @param {PixelLayout} size
   */
  constructor(api, size) {
    this.api = api;
    this.size = size;
    this.bscans = new Bscans(api, size);
  }

  /**
   * Load the result. Only the review page shows a draft: elsewhere, unsigned edits could be taken
   * for the result.
   * @param {boolean} showsDraft
   */
  async loadResult(showsDraft) {
    /** @type {Review} */
    const review = await this.api.json(`review?signed=${!showsDraft}`);
    if (review.layout) {
      this.segmentation = await Segmentation.load(this.api, review.layout);
      this.state = fromEdits(this.segmentation, review.edits);
    }
    this.review = review;
    this.numbers = review.numbers;
    this.geometry = review.layout && !this.circles.length ? new Geometry(review.layout) : null;
  }

  /** The circles that have lines, the main one first. A cube has none. */
  get circles() {
    return this.segmentation?.layout.circles ?? [];
  }

  /** @param {number} frame */
  circleIn(frame) {
    return this.circles.find((it) => it.frame === frame);
  }

  /**
   * Return a frame's pixel spacing. Without one, it is drawn at a usual size, with no scale bar.
   * @param {number} frame
   */
  spacingOf(frame) {
    const { spacings_mm, rows, columns } = this.size;
    const [axialMm, lateralMm] = spacings_mm?.[frame - 1] ?? [2 / rows, 6 / columns];
    return { axialMm, lateralMm };
  }

  /** The grid's centre, if there is one. */
  get center() {
    return this.state.center ?? this.numbers?.center ?? null;
  }

  /** The frames as neighbours on the retina, counting in the source's direction. */
  get sequence() {
    const order = this.geometry?.layout.order;
    if (!order) return Array.from({ length: this.size.frames }, (_, index) => index + 1);
    return order[0] < order[order.length - 1] ? order : order.toReversed();
  }
}
