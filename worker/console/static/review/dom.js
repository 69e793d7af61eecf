// Typed access to the page's elements and canvases.

/**
 * Return the element with this id, which the template must have.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no ${kind.name} #${id}.`);
  return found;
}

/**
 * Show a message as text, or hide its element if the message is empty.
 * @param {string} id
 * @param {string} text
 */
export function showText(id, text) {
  Object.assign(element(id, HTMLElement), { textContent: text, hidden: !text });
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {...(Node | string)} children
 */
export function build(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {HTMLCanvasElement} canvas */
function contextOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/**
 * Match a canvas to its size on screen and clear it. Return a context that draws in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function clearCanvas(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = contextOf(canvas);
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Make a picture from pixels that `pack` has encoded.
 * @param {Uint32Array<ArrayBuffer>} pixels
 * @param {number} width
 * @param {HTMLCanvasElement} canvas A canvas to use again.
 */
export function toPicture(pixels, width, canvas = build("canvas")) {
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), width);
  Object.assign(canvas, { width, height: image.height });
  contextOf(canvas).putImageData(image, 0, 0);
  return canvas;
}

/**
 * @param {number[]} rgb
 * @param {number} alpha
 */
export const pack = ([red, green, blue], alpha = 255) => ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;

/**
 * Write white text with a dark outline, which is legible on any picture.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {{x: number, y: number}} at
 */
export function writeLabel(context, text, { x, y }) {
  context.save();
  context.font = "600 12px system-ui, sans-serif";
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round" });
  Object.assign(context, { lineWidth: 3, strokeStyle: "#000c", fillStyle: "#fff" });
  context.setLineDash([]);
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
  context.restore();
}

/**
 * Return a pointer's position on a canvas, in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {MouseEvent} event
 */
export function pointOn(canvas, event) {
  const { left, top } = canvas.getBoundingClientRect();
  return new DOMPoint(event.clientX - left, event.clientY - top);
}
