// Where a cube's A-scans lie on the retina. The conventions are those of ai.core.volume.Raster.

/** @import { Layout, Place } from "./types.js" */
import { clamp, mix } from "./arithmetic.js";

export class Geometry {
  /** @param {Layout} layout */
  constructor(layout) {
    this.layout = layout;
    /** The direction of the source's columns along the canonical B-scan. */
    this.direction = layout.mirrored ? -1 : 1;
  }

  /**
   * Return a frame's position in the stack. A fractional frame lies between its neighbours.
   * @param {number} frame
   */
  indexOf(frame) {
    const { order } = this.layout;
    const [low, high] = [Math.floor(frame), Math.ceil(frame)].map((each) =>
      order.indexOf(clamp(each, 1, order.length)),
    );
    return mix(low, high, frame - Math.floor(frame));
  }

  /**
   * Return the frame nearest to a position in the stack.
   * @param {number} index
   */
  frameAt(index) {
    return this.layout.order[clamp(Math.round(index), 0, this.layout.frames - 1)];
  }

  /** @returns {Place} */
  get middle() {
    const { frames, columns } = this.layout;
    return { frame: this.frameAt((frames - 1) / 2), column: (columns - 1) / 2 };
  }

  /** The matrix from (column, position in the stack) to millimetres (nasal, superior). */
  get toRetina() {
    const { angle_deg, lateral_mm, between_mm } = this.layout;
    return new DOMMatrix().rotate(angle_deg).scale(this.direction * lateral_mm, between_mm);
  }

  /** The same, to millimetres (right, down) in a fundus view. */
  get toFundusView() {
    return new DOMMatrix().scale(this.layout.eye === "R" ? 1 : -1, -1).multiply(this.toRetina);
  }

  /** @param {Place} place */
  pointOf({ frame, column }) {
    return new DOMPoint(column, this.indexOf(frame));
  }

  /**
   * Return the point of this cube that lies as far from `center` as a point of another cube lies
   * from its own centre.
   * @param {Place} center
   * @param {{geometry: Geometry, center: Place, place: Place}} other
   */
  match(center, other) {
    const [at, origin] = [other.place, other.center].map((each) =>
      other.geometry.pointOf(each).matrixTransform(other.geometry.toRetina),
    );
    const own = this.pointOf(center).matrixTransform(this.toRetina);
    const mm = new DOMPoint(own.x + at.x - origin.x, own.y + at.y - origin.y);
    return mm.matrixTransform(this.toRetina.inverse());
  }
}
