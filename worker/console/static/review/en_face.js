// The en-face view: a map over the projection, with the ETDRS grid and the current B-scan's line.

/** @import { Geometry } from "./geometry.js" */
/** @import { Scan } from "./scan.js" */
/** @import { Place } from "./types.js" */
import { clamp } from "./arithmetic.js";
import { clearCanvas, element, pointOn, writeLabel } from "./dom.js";
import { mapPicture, projectionPicture, rangeOf } from "./maps.js";

const MARGIN = 9;
const LEGIBLE_PIXELS_PER_MM = 26;
const RINGS_MM = [0.5, 1.5, 3];
/** Each quadrant's direction, as (nasal, superior). */
const QUADRANTS = { nasal: [1, 0], superior: [0, 1], temporal: [-1, 0], inferior: [0, -1] };

export class EnFace {
  canvas = element("en-face", HTMLCanvasElement);
  choice = element("map", HTMLSelectElement);
  marksLeastSure = false;
  /** @type {HTMLCanvasElement | null} */
  #projection = null;
  /** @type {{state: unknown, name: string, picture: HTMLCanvasElement} | null} */
  #map = null;
  /** From (column, position in the stack) to CSS pixels, as last drawn. */
  #toScreen = new DOMMatrix();
  #scan;
  #geometry;

  /**
   * @param {Scan} scan
   * @param {Geometry} geometry
   */
  constructor(scan, geometry) {
    this.#scan = scan;
    this.#geometry = geometry;
    element("en-face-panel", HTMLElement).hidden = false;
  }

  async loadProjection() {
    const grays = new Uint8Array(await this.#scan.api.bytes("projection"));
    this.#projection = projectionPicture(this.#geometry.layout, grays);
  }

  /**
   * Return the A-scan nearest to a pointer.
   * @param {MouseEvent} event
   * @returns {Place}
   */
  placeOf(event) {
    const { x, y } = pointOn(this.canvas, event).matrixTransform(this.#toScreen.inverse());
    return { frame: this.#geometry.frameAt(y), column: clamp(x, 0, this.#scan.size.columns - 1) };
  }

  /** @param {Place} cursor */
  draw(cursor) {
    const context = clearCanvas(this.canvas);
    const { segmentation, state } = this.#scan;
    const name = this.choice.value;
    const um = rangeOf(name, this.#scan.review?.numbers ?? null);
    this.#toScreen = this.#fit();
    if (segmentation && name !== "projection") {
      if (this.#map?.state !== state || this.#map.name !== name) {
        this.#map = { state, name, picture: mapPicture(segmentation, state, name, um) };
      }
    } else this.#map = null;
    const { a, b, c, d, e, f } = this.#toScreen;
    context.save();
    context.transform(a, b, c, d, e, f);
    context.globalAlpha = this.#map ? 0.6 : 1;
    if (this.#projection) context.drawImage(this.#projection, -0.5, -0.5);
    context.globalAlpha = 1;
    if (this.#map) context.drawImage(this.#map.picture, -0.5, -0.5);
    context.restore();
    this.#drawMarks(context);
    this.#drawCursor(context, cursor);
    if (this.#scan.center) this.#drawGrid(context, this.#scan.center);
    this.#drawSides(context);
    const scale = element("map-scale", HTMLElement);
    Object.assign(scale, { hidden: !um, textContent: um ? `${um[0]}–${um[1]} µm` : "" });
  }

  /** Scale the scanned area to the canvas. */
  #fit() {
    const { frames, columns } = this.#geometry.layout;
    const view = this.#geometry.toFundusView;
    const width = Math.abs(view.a) * columns + Math.abs(view.c) * frames;
    const height = Math.abs(view.b) * columns + Math.abs(view.d) * frames;
    const { clientWidth, clientHeight } = this.canvas;
    return new DOMMatrix()
      .translate(clientWidth / 2, clientHeight / 2)
      .scale(Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height))
      .multiply(view)
      .translate(-(columns - 1) / 2, -(frames - 1) / 2);
  }

  /** @param {Place} place */
  #onScreen(place) {
    return this.#geometry.pointOf(place).matrixTransform(this.#toScreen);
  }

  /** The matrix from millimetres (nasal, superior) about a place to CSS pixels. */
  #about(/** @type {Place} */ place) {
    const { x, y } = this.#geometry.pointOf(place);
    return this.#toScreen.translate(x, y).multiply(this.#geometry.toRetina.inverse());
  }

  /**
   * Mark the places where the model is least sure, and the ends of each changed B-scan.
   * @param {CanvasRenderingContext2D} context
   */
  #drawMarks(context) {
    const { state, review, size } = this.#scan;
    for (const place of this.marksLeastSure ? (review?.least_sure ?? []) : []) {
      drawLeastSure(context, this.#onScreen(place));
    }
    for (const frame of [...state.frames.keys(), ...state.excluded]) {
      context.fillStyle = state.excluded.includes(frame) ? "#ff6b6b" : "#4cc3cc";
      for (const column of [-0.015 * size.columns, 1.015 * size.columns]) {
        const { x, y } = this.#onScreen({ frame, column });
        context.fillRect(x - 2, y - 2, 4, 4);
      }
    }
  }

  /** @type {(context: CanvasRenderingContext2D, cursor: Place) => void} */
  #drawCursor(context, { frame, column }) {
    const [start, end, at] = [0, this.#scan.size.columns - 1, column].map((each) =>
      this.#onScreen({ frame, column: each }),
    );
    drawBscanLine(context, [start, end], at);
  }

  /** @type {(context: CanvasRenderingContext2D, center: Place) => void} */
  #drawGrid(context, center) {
    const toScreen = this.#about(center);
    drawGrid(context, toScreen);
    if (Math.hypot(toScreen.a, toScreen.b) < LEGIBLE_PIXELS_PER_MM) return;
    const zones = this.#scan.numbers?.thickness_um?.[this.choice.value];
    /** @type {(zone: string, x: number, y: number) => void} */
    const write = (zone, x, y) => {
      const um = zones?.[zone];
      if (um != null) writeLabel(context, um.toFixed(0), toScreen.transformPoint({ x, y }));
    };
    write("center", 0, 0.25);
    for (const [side, [x, y]] of Object.entries(QUADRANTS)) {
      write(`inner_${side}`, x, y || 0.25);
      write(`outer_${side}`, 2.25 * x, 2.25 * y || 0.25);
    }
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawSides(context) {
    const { eye, knows_up } = this.#geometry.layout;
    const { clientWidth, clientHeight } = this.canvas;
    const [left, right] = eye === "R" ? "TN" : "NT";
    writeLabel(context, left, { x: 18, y: clientHeight - 18 });
    writeLabel(context, right, { x: clientWidth - 18, y: clientHeight - 18 });
    if (!knows_up) writeLabel(context, "May be upside down", { x: clientWidth / 2, y: 16 });
  }
}

/**
 * Draw the ETDRS grid.
 * @param {CanvasRenderingContext2D} context
 * @param {DOMMatrix} toScreen From millimetres about its centre.
 */
export function drawGrid(context, toScreen) {
  const grid = new Path2D("M-.08 0H.08M0-.08V.08");
  for (const radius of RINGS_MM) {
    grid.moveTo(radius, 0);
    grid.arc(0, 0, radius, 0, 2 * Math.PI);
  }
  for (const degrees of [45, 135, 225, 315]) {
    grid.addPath(new Path2D(`M${RINGS_MM[0]} 0H${RINGS_MM[2]}`), new DOMMatrix().rotate(degrees));
  }
  const onScreen = new Path2D();
  onScreen.addPath(grid, toScreen);
  Object.assign(context, { strokeStyle: "#ffffffb0", lineWidth: 1 });
  context.stroke(onScreen);
}

/** @type {(context: CanvasRenderingContext2D, at: DOMPoint) => void} */
export function drawLeastSure(context, { x, y }) {
  Object.assign(context, { strokeStyle: "#000a", lineWidth: 3 }).strokeRect(x - 3, y - 3, 6, 6);
  Object.assign(context, { strokeStyle: "#ffb020", lineWidth: 1.5 }).strokeRect(x - 3, y - 3, 6, 6);
}

/**
 * Draw a B-scan's path, with a dot at the cursor.
 * @type {(context: CanvasRenderingContext2D, path: DOMPoint[], at: DOMPoint) => void}
 */
export function drawBscanLine(context, path, at) {
  Object.assign(context, { strokeStyle: "#ff5ad0", fillStyle: "#ff5ad0", lineWidth: 1.5 });
  context.stroke(new Path2D(`M${path.map(({ x, y }) => `${x} ${y}`).join("L")}`));
  context.beginPath();
  context.arc(at.x, at.y, 3, 0, 2 * Math.PI);
  context.fill();
}
