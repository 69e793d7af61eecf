// The B-scan viewer. A frame, its overlay and its number change together.

import { isPlainKey } from "/static/console.js";

const [viewer, slider, counter, note, toggle, bscan, overlay, overlayNote] = [
  "viewer", "frame", "shown", "stage-note", "show-overlay", "bscan", "overlay", "no-overlay",
].map((id) => document.getElementById(id));
const cache = new Map();
let isBusy = false;

async function fetchPicture(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error((await response.json()).detail);
  const picture = Object.assign(new Image(), { src: URL.createObjectURL(await response.blob()) });
  await picture.decode();
  return picture;
}

function load(frame) {
  if (!cache.has(frame)) {
    const kinds = overlay ? ["frames", "overlays"] : ["frames"];
    const requests = kinds.map((kind) => fetchPicture(`${viewer.dataset.address}/${kind}/${frame}.png`));
    Promise.all(requests).catch(() => cache.delete(frame));
    cache.set(frame, Promise.allSettled(requests));
  }
  return cache.get(frame);
}

function setImage(picture, { value, reason }, errorNote, prefix) {
  if (value) picture.src = value.src;
  else picture.removeAttribute("src");
  Object.assign(errorNote, { hidden: !reason, textContent: reason ? `${prefix} ${reason.message}` : "" });
}

async function show() {
  if (isBusy) return; // skip the frames that the slider passes while one is loading
  isBusy = true;
  const frame = slider.valueAsNumber;
  const [gray, colors] = await load(frame);
  setImage(bscan, gray, note, "This frame cannot be shown.");
  if (overlay) setImage(overlay, colors, overlayNote, "The overlay cannot be shown.");
  [frame + 1, frame - 1].filter((each) => each >= 1 && each <= slider.max).forEach(load);
  counter.value = frame;
  isBusy = false;
  if (slider.valueAsNumber !== frame) show();
}

function goTo(frame) {
  slider.value = frame;
  show();
}

slider.addEventListener("input", show);
toggle?.addEventListener("change", () => (overlay.hidden = !toggle.checked));
viewer.querySelector("[data-frame]")?.addEventListener("click", ({ target }) => goTo(target.dataset.frame));
viewer.querySelector(".stage").addEventListener("wheel", (event) => {
  if (event.ctrlKey) return; // leave Ctrl+wheel to the browser's zoom
  event.preventDefault();
  goTo(slider.valueAsNumber + Math.sign(event.deltaY));
}, { passive: false });
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && isPlainKey(event) && !event.target.matches("#frame, .scroll")) goTo(slider.valueAsNumber + step);
});
show();
