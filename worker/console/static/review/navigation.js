// The keys, wheel and pointer gestures that move through a scan and change how it is shown.

/** @import { Place } from "./types.js" */
/** @import { Viewer } from "./viewer.js" */
import { clamp } from "./arithmetic.js";
import { addCommands } from "./commands.js";
import { element, pointOn } from "./dom.js";

const WHEEL_STEP = 40; // pixels of scrolling for each B-scan
const WHEEL_PAUSE_MS = 300;

/** @param {Viewer} viewer */
export function addNavigation(viewer) {
  const { scan } = viewer;
  const slider = element("frame", HTMLInputElement);
  slider.addEventListener("input", () => viewer.goTo(scan.sequence[slider.valueAsNumber - 1]));
  viewer.root.addEventListener("input", () => viewer.redraw());
  addWheelAndPan(viewer, viewer.pane.canvas);

  /** @type {(id: string) => void} */
  const cycle = (id) => {
    const choice = element(id, HTMLSelectElement);
    choice.selectedIndex = (choice.selectedIndex + 1) % choice.length;
    viewer.redraw();
  };
  /** @type {(id: string, steps: number) => void} */
  const adjust = (id, steps) => {
    element(id, HTMLInputElement).stepUp(steps);
    viewer.redraw();
  };
  /** A cube's fovea, or a ring scan's main circle. */
  const home = () => {
    const frame = Number(viewer.root.dataset.home);
    return scan.center ?? (frame ? { frame, column: viewer.column } : null);
  };
  /** @type {(keys: string[], find: () => Place | null | undefined) => import("./commands.js").Command} */
  const jump = (keys, find) => ({
    keys,
    isEnabled: () => Boolean(find()),
    run: () => viewer.visit(/** @type {Place} */ (find())),
  });
  addCommands({
    back: { keys: ["ArrowLeft"], repeats: true, run: () => viewer.step(-1) },
    forward: { keys: ["ArrowRight"], repeats: true, run: () => viewer.step(1) },
    home: jump(["f"], home),
    "most-fluid": jump(["m"], () => scan.numbers?.most_fluid),
    overlay: { keys: ["o"], run: () => cycle("overlay") },
    map: { keys: ["M"], isEnabled: () => scan.geometry !== null, run: () => cycle("map") },
    "zoom-in": { keys: ["+", "="], repeats: true, run: () => viewer.zoomBy(1.4) },
    "zoom-out": { keys: ["-"], repeats: true, run: () => viewer.zoomBy(1 / 1.4) },
    fit: { keys: ["0"], run: () => viewer.fit() },
    aspect: {
      keys: ["a"],
      isOn: () => !viewer.isStretched,
      run: () => {
        viewer.isStretched = !viewer.isStretched;
        viewer.redraw();
      },
    },
    "more-contrast": { keys: ["c"], repeats: true, run: () => adjust("contrast", 2) },
    "less-contrast": { keys: ["C"], repeats: true, run: () => adjust("contrast", -2) },
    brighter: { keys: ["b"], repeats: true, run: () => adjust("brightness", 2) },
    darker: { keys: ["B"], repeats: true, run: () => adjust("brightness", -2) },
  });
}

/**
 * The wheel steps through the B-scans, Ctrl+wheel or a pinch zooms, and a drag pans.
 * @param {Viewer} viewer
 * @param {HTMLCanvasElement} canvas
 */
export function addWheelAndPan(viewer, canvas) {
  let [scrolled, lastWheelAt] = [0, 0];
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (event.buttons) return; // a drag stays in its B-scan
      const delta = event.deltaMode ? Math.sign(event.deltaY) * WHEEL_STEP : event.deltaY;
      if (event.ctrlKey || event.metaKey) {
        const limited = Math.sign(delta) * Math.min(Math.abs(delta), 25);
        return viewer.zoomBy(Math.exp(-limited / 100), pointOn(canvas, event));
      }
      // A trackpad sends many small deltas, and a mouse a large one for each notch.
      if (event.timeStamp - lastWheelAt > WHEEL_PAUSE_MS || delta * scrolled < 0) scrolled = 0;
      [scrolled, lastWheelAt] = [scrolled + delta, event.timeStamp];
      if (Math.abs(scrolled) < WHEEL_STEP) return;
      viewer.step(Math.sign(scrolled));
      scrolled = 0;
    },
    { passive: false },
  );
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("pointerdown", (event) => {
    let last = event;
    followDrag(canvas, event, (move) => {
      viewer.pan(move.clientX - last.clientX, move.clientY - last.clientY);
      last = move;
    });
  });
  canvas.addEventListener("pointermove", (event) => {
    if (canvas !== viewer.pane.canvas) return;
    const { x, y } = pointOn(canvas, event).matrixTransform(viewer.pane.toScreen.inverse());
    const column = clamp(x, 0, viewer.scan.size.columns - 1);
    viewer.cursor = { column, row: y, isMarked: false };
    viewer.redraw();
  });
}

/**
 * A click or drag on the en-face view or the photograph goes to that place.
 * @param {Viewer} viewer
 */
export function addEnFaceClicks(viewer) {
  for (const view of [viewer.enFace, viewer.fundus]) {
    view?.canvas.addEventListener("pointerdown", (event) => {
      viewer.visit(view.placeOf(event));
      followDrag(view.canvas, event, (move) => viewer.visit(view.placeOf(move)));
    });
  }
}

/**
 * Follow a pointer from its press until it is released, even outside the canvas.
 * @param {HTMLCanvasElement} canvas
 * @param {PointerEvent} press
 * @param {(event: PointerEvent) => void} onMove
 * @param {(isCanceled: boolean) => void} [onEnd]
 */
export function followDrag(canvas, press, onMove, onEnd) {
  const ended = new AbortController();
  /** @type {(type: "pointermove" | "pointerup" | "pointercancel", act: typeof onMove) => void} */
  const listen = (type, act) => {
    const own = (/** @type {PointerEvent} */ it) => it.pointerId === press.pointerId && act(it);
    canvas.addEventListener(type, own, { signal: ended.signal });
  };
  const end = (/** @type {PointerEvent} */ { type }) => {
    ended.abort();
    onEnd?.(type === "pointercancel");
  };
  canvas.setPointerCapture(press.pointerId);
  listen("pointermove", onMove);
  listen("pointerup", end);
  listen("pointercancel", end);
}
