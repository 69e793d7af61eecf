// Scroll through a scan's B-scans. A frame, its overlay and its number change together.

import { isPlainKey } from "/static/console.js";

const [viewer, slider, shown, note, marked, bscan, overlay, noOverlay] = [
  "viewer", "frame", "shown", "stage-note", "marked", "bscan", "overlay", "no-overlay",
].map((id) => document.getElementById(id));
const loaded = new Map();
let isBusy = false;

async function fetchPicture(address) {
  const answer = await fetch(address);
  if (!answer.ok) throw new Error((await answer.json()).detail);
  const picture = Object.assign(new Image(), { src: URL.createObjectURL(await answer.blob()) });
  await picture.decode();
  return picture;
}

function load(frame) {
  if (!loaded.has(frame)) {
    const kinds = overlay ? ["frames", "overlays"] : ["frames"];
    const asked = kinds.map((kind) => fetchPicture(`${viewer.dataset.address}/${kind}/${frame}.png`));
    Promise.all(asked).catch(() => loaded.delete(frame));
    loaded.set(frame, Promise.allSettled(asked));
  }
  return loaded.get(frame);
}

function put(picture, { value, reason }, excuse, words) {
  if (value) picture.src = value.src;
  else picture.removeAttribute("src");
  Object.assign(excuse, { hidden: !reason, textContent: reason ? `${words} ${reason.message}` : "" });
}

async function show() {
  if (isBusy) return; // frames that the slider has passed meanwhile are not fetched
  isBusy = true;
  const frame = slider.valueAsNumber;
  const [grey, colors] = await load(frame);
  put(bscan, grey, note, "This frame cannot be shown.");
  if (overlay) put(overlay, colors, noOverlay, "The overlay cannot be shown.");
  [frame + 1, frame - 1].filter((each) => each >= 1 && each <= slider.max).forEach(load);
  shown.value = frame;
  isBusy = false;
  if (slider.valueAsNumber !== frame) show();
}

function goTo(frame) {
  slider.value = frame;
  show();
}

slider.addEventListener("input", show);
marked?.addEventListener("change", () => (overlay.hidden = !marked.checked));
viewer.querySelector("[data-frame]")?.addEventListener("click", ({ target }) => goTo(target.dataset.frame));
viewer.querySelector(".stage").addEventListener("wheel", (event) => {
  if (event.ctrlKey) return; // the browser's zoom
  event.preventDefault();
  goTo(slider.valueAsNumber + Math.sign(event.deltaY));
}, { passive: false });
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && isPlainKey(event) && !event.target.matches("#frame, .scroll")) goTo(slider.valueAsNumber + by);
});
show();
