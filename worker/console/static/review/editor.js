// The mending tools: which one is in use, and what the pointer and the keys do with it.

/** @import { Command } from "./commands.js" */
/** @import { Draft } from "./draft.js" */
/** @import { Segmentation, State } from "./segmentation.js" */
/** @import { Place } from "./types.js" */
/** @import { Viewer } from "./viewer.js" */
import { clamp } from "./arithmetic.js";
import { addCommands, showCommands } from "./commands.js";
import { element, pointOn, writeLabel } from "./dom.js";
import { eraseAll, paint } from "./fluid.js";
import { LineTool } from "./line_tool.js";
import { followDrag } from "./navigation.js";
import { LINE_COLORS } from "./overlay.js";
import { DARK, EVERYTHING, FLUIDS, LAYERS, SURFACES, withFrame } from "./segmentation.js";

const HINTS = {
  any: "Drag a line up or down to pull it, or along to trace it.",
  chosen: "Click or trace where the line belongs. Shift+arrows move the cursor, and ↑↓ the line.",
  fluid: "Drag to paint, or move the brush with Shift+arrows and press Enter.",
  erase: "Drag to erase, or press Enter. Delete erases all fluid in this B-scan.",
  grid: "Click the fovea on the B-scan or the map, or press Enter to use the cursor.",
};
const CURSOR_PIXELS = 10;

export class Editor {
  /** @type {"line" | "fluid" | "grid"} */
  #tool = "line";
  #label = 1;
  #isDragging = false;
  #isOverBscan = false;
  #viewer;
  #draft;
  #automatic;
  #lines;

  /**
   * @param {Viewer} viewer
   * @param {Draft} draft
   * @param {Segmentation} automatic
   */
  constructor(viewer, draft, automatic) {
    this.#viewer = viewer;
    this.#draft = draft;
    this.#automatic = automatic;
    this.#lines = new LineTool(viewer, draft, automatic);
    viewer.drawTool = (context) => this.#drawCursor(context);
    // In the capture phase, to come before the listeners that pan and navigate.
    viewer.root.addEventListener("pointerdown", (event) => this.#press(event), { capture: true });
    for (const type of ["pointerup", "pointercancel"]) {
      const release = () => {
        this.#isDragging = false;
      };
      addEventListener(type, release, { capture: true });
    }
    for (const type of ["pointerenter", "pointermove", "pointerleave"]) {
      viewer.pane.canvas.addEventListener(type, () => {
        this.#isOverBscan = type !== "pointerleave";
        this.#emphasize();
      });
    }
    for (const surface of this.#surfaces) {
      const button = viewer.root.querySelector(`[data-command=surface-${surface}]`);
      if (button instanceof HTMLElement) button.style.setProperty("--swatch", LINE_COLORS[surface]);
    }
    addCommands({ ...this.#toolCommands(), ...this.#lineCommands(), ...this.#frameCommands() });
    if (!automatic.isRing) {
      element("carry", HTMLInputElement).addEventListener("input", () => this.#showCarry());
      addCommands(this.#cubeCommands());
    }
    this.#choose("line", null);
  }

  get #state() {
    return this.#draft.history.state;
  }

  /** The surfaces that can be chosen. */
  get #surfaces() {
    return this.#automatic.shownIn(this.#automatic.layout.circles[0]?.frame ?? 1);
  }

  get #hasLines() {
    return this.#automatic.shownIn(this.#viewer.frame).length > 0;
  }

  get #isFree() {
    return this.#draft.canEdit && !this.#isDragging;
  }

  /** Whether the current B-scan is on screen, and takes edits. */
  get #canMend() {
    const { frame, pane } = this.#viewer;
    return this.#isFree && this.#hasLines && pane.bscan?.frame === frame && !this.#state.excluded.includes(frame);
  }

  /** The brush's radii in columns and rows. It is round on screen. */
  get #radii() {
    const { a, d } = this.#viewer.pane.toScreen;
    const pixels = 2.5 * element("brush", HTMLInputElement).valueAsNumber;
    return { x: Math.max(pixels / a, 0.6), y: Math.max(pixels / d, 0.6) };
  }

  /** @type {(tool: "line" | "fluid" | "grid", which: number | null) => void} */
  #choose(tool, which) {
    if (this.#isDragging) return;
    this.#tool = tool;
    this.#lines.chosen = tool === "line" ? which : null;
    if (tool === "fluid") this.#label = which ?? 0;
    const overlay = element("overlay", HTMLSelectElement);
    if (which !== null && (tool === "line" || overlay.value === "none")) overlay.value = "lines";
    const hints = {
      line: which === null ? HINTS.any : HINTS.chosen,
      fluid: which ? HINTS.fluid : HINTS.erase,
      grid: HINTS.grid,
    };
    element("hint", HTMLElement).textContent = this.#draft.canEdit ? hints[tool] : "";
    this.#emphasize();
  }

  /** The surface that a drag would take. */
  get #surface() {
    const isShown = element("overlay", HTMLSelectElement).value === "lines";
    const isPointedAt = this.#viewer.cursor.isMarked || this.#isOverBscan;
    return this.#tool === "line" && isShown && isPointedAt ? this.#lines.surface : this.#lines.chosen;
  }

  #emphasize() {
    if (this.#isDragging) return;
    const viewer = this.#viewer;
    viewer.active = this.#draft.canEdit ? this.#surface : null;
    showCommands();
    const isPlacing = this.#tool !== "line" || this.#lines.chosen !== null;
    const shape = isPlacing ? "crosshair" : viewer.active === null ? "" : "ns-resize";
    viewer.pane.canvas.style.cursor = shape;
    viewer.redraw();
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button || event.shiftKey || !this.#isFree) return;
    const { pane, enFace, fundus } = this.#viewer;
    const map = [enFace, fundus].find((each) => each?.canvas === event.target);
    if (map && this.#tool === "grid") this.#dragGrid(map.canvas, event, (it) => map.placeOf(it));
    else if (event.target !== pane.canvas || !this.#dragOnBscan(event)) return;
    this.#isDragging = true;
    event.stopPropagation();
  }

  /** Start the tool's drag, if it has one here. */
  #dragOnBscan(/** @type {PointerEvent} */ press) {
    const viewer = this.#viewer;
    const { pane, frame } = viewer;
    /** @param {PointerEvent} event */
    const inImage = (event) => pointOn(pane.canvas, event).matrixTransform(pane.toScreen.inverse());
    /** @param {PointerEvent} event */
    const placeOf = (event) => {
      const column = clamp(inImage(event).x, 0, viewer.scan.size.columns - 1);
      return { frame, column };
    };
    viewer.cursor = { column: placeOf(press).column, row: inImage(press).y, isMarked: false };
    const surface = this.#surface;
    if (this.#tool === "grid") this.#dragGrid(pane.canvas, press, placeOf);
    else if (!this.#canMend) return false;
    else if (this.#tool === "fluid") this.#dragBrush(press, inImage);
    else if (surface !== null) this.#lines.drag(press, surface);
    else return false;
    return true;
  }

  /** @type {(press: PointerEvent, inImage: (event: PointerEvent) => DOMPoint) => void} */
  #dragBrush(press, inImage) {
    const { frame, pane } = this.#viewer;
    let [state, from] = [this.#state, inImage(press)];
    const move = (/** @type {PointerEvent} */ event) => {
      const stroke = { frame, label: this.#label, from, to: inImage(event), radii: this.#radii };
      [state, from] = [paint(this.#automatic, state, stroke), stroke.to];
      this.#draft.preview(state);
    };
    move(press);
    followDrag(pane.canvas, press, move, (isCanceled) => {
      this.#draft.commit(isCanceled ? this.#state : state, frame);
    });
  }

  /** @type {(canvas: HTMLCanvasElement, press: PointerEvent, placeOf: (event: PointerEvent) => Place) => void} */
  #dragGrid(canvas, press, placeOf) {
    let center = placeOf(press);
    const move = (/** @type {PointerEvent} */ event) => {
      center = placeOf(event);
      this.#draft.preview({ ...this.#state, center });
      this.#viewer.visit(center);
    };
    move(press);
    followDrag(canvas, press, move, (isCanceled) => {
      if (isCanceled) this.#draft.preview(this.#state);
      else this.#placeGrid(center);
    });
  }

  /** @param {Place} place */
  #placeGrid({ frame, column }) {
    const center = { frame, column: Math.round(10 * column) / 10 };
    this.#draft.commit({ ...this.#state, center }, frame);
    this.#choose("line", null);
  }

  #showCarry() {
    element("carry-count", HTMLOutputElement).value = element("carry", HTMLInputElement).value;
    this.#lines.recarry();
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawCursor(context) {
    const { pane, cursor, active, frame, scan } = this.#viewer;
    if (!this.#draft.canEdit || !this.#hasLines || !(cursor.isMarked || this.#isOverBscan)) return;
    const { x, y } = pane.toScreen.transformPoint({ x: cursor.column, y: cursor.row });
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 1 });
    if (this.#tool === "fluid") {
      context.beginPath();
      context.arc(x, y, this.#radii.x * pane.toScreen.a, 0, 2 * Math.PI);
      context.stroke();
    } else if (active !== null) {
      const line = this.#automatic.line(scan.state, frame, active);
      const { reach, carry } = this.#lines;
      for (const column of [cursor.column - reach, cursor.column + reach]) {
        const end = pane.toScreen.transformPoint({ x: column, y: line[Math.round(column)] });
        context.strokeRect(end.x, end.y - 6, 0, 12);
      }
      const label = carry ? `${SURFACES[active]}, carried ±${carry}` : SURFACES[active];
      const at = pane.toScreen.transformPoint({ x: cursor.column, y: line[Math.round(cursor.column)] });
      writeLabel(context, label, { x, y: Math.min(y, at.y) - 26 });
    }
  }

  /** @type {(keys: string[], tool: "line" | "fluid" | "grid", which: number | null) => Command} */
  #choice(keys, tool, which) {
    return {
      keys,
      isEnabled: () => this.#draft.canEdit,
      isOn: () => this.#tool === tool && which === (tool === "fluid" ? this.#label : this.#lines.chosen),
      run: () => this.#choose(tool, which),
    };
  }

  /** @type {(key: string, id: string, steps: number) => Command} */
  #adjustment(key, id, steps) {
    return {
      keys: [key],
      repeats: true,
      isEnabled: () => this.#isFree,
      run: () => {
        const slider = element(id, HTMLInputElement);
        slider.stepUp(steps);
        slider.dispatchEvent(new Event("input", { bubbles: true }));
      },
    };
  }

  /** @type {(keys: string[], change: (frame: number) => State, applies?: () => boolean) => Command} */
  #edit(keys, change, applies = () => this.#hasLines) {
    return {
      keys,
      isEnabled: () => this.#isFree && applies(),
      run: () => this.#draft.commit(change(this.#viewer.frame), this.#viewer.frame),
    };
  }

  /** @returns {Record<string, Command>} */
  #toolCommands() {
    /** @type {(key: string, x: number, y: number) => Command} */
    const moveCursor = (key, x, y) => ({
      keys: [`Shift+Arrow${key}`],
      repeats: true,
      run: () => {
        const { cursor, pane } = this.#viewer;
        const [across, down] = [x / pane.toScreen.a, y / pane.toScreen.d];
        this.#viewer.moveCursor(cursor.column + across, cursor.row + down);
      },
    });
    return Object.fromEntries([
      ["any-line", this.#choice(["v", "Escape"], "line", null)],
      ...this.#surfaces.map((at) => [`surface-${at}`, this.#choice([String(at + 1)], "line", at)]),
      ["smaller", this.#adjustment("[", "brush", -1)],
      ["larger", this.#adjustment("]", "brush", 1)],
      ["cursor-left", moveCursor("Left", -CURSOR_PIXELS, 0)],
      ["cursor-right", moveCursor("Right", CURSOR_PIXELS, 0)],
      ["cursor-up", moveCursor("Up", 0, -CURSOR_PIXELS)],
      ["cursor-down", moveCursor("Down", 0, CURSOR_PIXELS)],
    ]);
  }

  /** @returns {Record<string, Command>} */
  #lineCommands() {
    const lines = this.#lines;
    /** @type {(key: string, rows: number) => Command} */
    const nudge = (key, rows) => ({
      keys: [key],
      repeats: true,
      isEnabled: () => this.#isFree && lines.chosen !== null,
      run: () => this.#canMend && lines.nudge(Number(lines.chosen), rows),
    });
    return {
      raise: nudge("ArrowUp", -1),
      lower: nudge("ArrowDown", 1),
      "raise-far": nudge("PageUp", -5),
      "lower-far": nudge("PageDown", 5),
    };
  }

  /** @returns {Record<string, Command>} */
  #frameCommands() {
    const [viewer, draft, automatic] = [this.#viewer, this.#draft, this.#automatic];
    /** @type {(keys: string[], direction: "undo" | "redo") => Command} */
    const travel = (keys, direction) => ({
      keys,
      repeats: true,
      isEnabled: () => this.#isFree && draft.history[direction === "undo" ? "canUndo" : "canRedo"],
      run: () => viewer.goTo(draft.travel(direction) ?? viewer.frame),
    });
    const without = (/** @type {number} */ frame) => this.#state.excluded.filter((it) => it !== frame);
    return {
      trust: this.#edit(["t"], (frame) => {
        const trust = new Uint8Array(automatic.layout.columns).fill(EVERYTHING);
        const all = automatic.isRing ? LAYERS : EVERYTHING;
        const isTrusted = automatic.trust(this.#state, frame).every((bits) => bits & DARK || (bits & all) === all);
        return isTrusted ? this.#state : withFrame(this.#state, frame, { trust });
      }),
      exclude: this.#edit(
        ["x"],
        (frame) => {
          const wasExcluded = this.#state.excluded.includes(frame);
          return { ...this.#state, excluded: [...without(frame), ...(wasExcluded ? [] : [frame])] };
        },
        () => this.#hasLines && viewer.frame !== automatic.layout.circles[0]?.frame,
      ),
      restore: this.#edit(["A"], (frame) => {
        if (!(this.#state.frames.has(frame) || this.#state.excluded.includes(frame))) return this.#state;
        const frames = new Map([...this.#state.frames].filter(([it]) => it !== frame));
        return { ...this.#state, frames, excluded: without(frame) };
      }),
      undo: travel(["z", "Ctrl+z"], "undo"),
      redo: travel(["y", "Z", "Ctrl+y", "Ctrl+Z"], "redo"),
    };
  }

  /**
   * The commands for fluid, the grid and neighbouring B-scans, none of which a ring scan has.
   * @returns {Record<string, Command>}
   */
  #cubeCommands() {
    const [lines, automatic] = [this.#lines, this.#automatic];
    return {
      ...Object.fromEntries(FLUIDS.map((name, at) => [name, this.#choice([], "fluid", at + 1)])),
      erase: this.#choice(["e"], "fluid", 0),
      grid: this.#choice(["g"], "grid", null),
      paint: {
        keys: ["d"],
        isEnabled: () => this.#isFree,
        run: () => this.#choose("fluid", this.#tool === "fluid" ? (this.#label % 3) + 1 : 1),
      },
      apply: {
        keys: ["Enter"],
        repeats: true,
        isEnabled: () => this.#isFree && this.#tool !== "line",
        run: () => this.#applyAtCursor(),
      },
      dry: this.#edit(["Delete", "Backspace"], (frame) => eraseAll(automatic, this.#state, frame)),
      "dry-all": this.#edit(["Shift+Delete", "Shift+Backspace"], () =>
        automatic.layout.order.reduce((state, frame) => eraseAll(automatic, state, frame), this.#state),
      ),
      "restore-grid": this.#edit(
        ["G"],
        () => ({ ...this.#state, center: null }),
        () => this.#state.center !== null,
      ),
      "carry-less": this.#adjustment(",", "carry", -1),
      "carry-more": this.#adjustment(".", "carry", 1),
      interpolate: {
        keys: ["i"],
        isEnabled: () => this.#isFree && this.#surface !== null,
        run: () => this.#canMend && lines.interpolate(Number(this.#surface)),
      },
      join: { keys: ["j"], isEnabled: () => this.#isFree && lines.run !== null, run: () => lines.join() },
    };
  }

  #applyAtCursor() {
    const { frame, cursor } = this.#viewer;
    if (this.#tool === "grid") return this.#placeGrid({ frame, column: cursor.column });
    if (!this.#canMend) return;
    const at = { x: cursor.column, y: cursor.row };
    const stroke = { frame, label: this.#label, from: at, to: at, radii: this.#radii };
    this.#draft.commit(paint(this.#automatic, this.#state, stroke), frame);
  }
}
