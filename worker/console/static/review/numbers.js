// The review page's numbers, quality problems and list of changes.

/** @import { Draft } from "./draft.js" */
/** @import { Numbers, Ring } from "./types.js" */
/** @import { Viewer } from "./viewer.js" */
import { ofSameSize, ringShown, SECTORS } from "./circles.js";
import { addCommands } from "./commands.js";
import { build, element, showText } from "./dom.js";
import { FLUIDS } from "./segmentation.js";

/** @typedef {[string, (numbers: Numbers) => number | null | undefined]} Measure */

/** @type {Measure[]} */
const CUBE_MEASURES = [
  ["Central subfield, µm", (it) => it.thickness_um?.total?.center],
  ["GCIPL annulus, µm", (it) => it.thickness_um?.GCIPL?.annulus],
];
for (const name of FLUIDS) CUBE_MEASURES.push([`${name}, nL`, (it) => it.fluid_nl?.[name]]);

/**
 * A circle's zones. Each visit gives them for its own circle of that size, if it has one.
 * @type {(ring: Ring) => Measure[]}
 */
const ringMeasures = (ring) =>
  ["global", ...SECTORS.map((it) => it.name)].map((zone) => [
    zone[0].toUpperCase() + zone.slice(1).replace("_", " "),
    ({ rings }) => ofSameSize([...rings.filter((it) => it.frame === ring.frame), ...rings], ring)?.prnfl_um?.[zone],
  ]);

/** @param {string} text */
const withMicroSign = (text) => text.replace(/(?<=\d) um\b/g, " µm");

/**
 * @param {string} id
 * @param {string[]} sentences
 */
export function showList(id, sentences) {
  const list = element(id, HTMLUListElement);
  list.replaceChildren(...sentences.map((each) => build("li", withMicroSign(each))));
  list.hidden = !sentences.length;
}

export class NumbersPanel {
  /** @type {Numbers | null} */
  lastVisit = null;
  /** @type {unknown[]} */
  #shown = [];
  #opened;
  #viewer;
  #scan;
  #draft;

  /**
   * @param {Viewer} viewer
   * @param {Draft} draft
   */
  constructor(viewer, draft) {
    this.#viewer = viewer;
    this.#scan = viewer.scan;
    this.#draft = draft;
    this.#opened = viewer.scan.numbers;
    const unticked = () => document.querySelector("#problems input:enabled:not(:checked)");
    const accept = () => /** @type {HTMLInputElement} */ (unticked()).click();
    addCommands({ accept: { keys: ["k"], isEnabled: () => unticked() !== null, run: accept } });
  }

  show() {
    const { numbers } = this.#scan;
    element("numbers", HTMLElement).ariaBusy = String(!this.#draft.isSaved);
    const ring = ringShown(numbers, this.#viewer.frame);
    const key = [numbers, ring, this.lastVisit, this.#draft.canEdit, this.#scan.state.accepted];
    if (!numbers || key.every((each, index) => each === this.#shown[index])) return;
    this.#shown = key;
    element("earlier-heading", HTMLElement).hidden = !this.lastVisit;
    const measures = ring ? ringMeasures(ring) : CUBE_MEASURES;
    element("measures", HTMLElement).replaceChildren(...measures.map((it) => this.#row(numbers, it)));
    element("measured", HTMLElement).textContent = ring ? `${ring.diameter_mm.toFixed(1)} mm, µm` : "";
    const isWithheld = ring && numbers.passed && !ring.prnfl_um;
    showText("withheld", isWithheld ? "This circle fails a check or is excluded, so it has no numbers." : "");
    const focused = document.activeElement?.id;
    const problems = element("problems", HTMLUListElement);
    problems.replaceChildren(...numbers.problems.map((each) => this.#problem(each)));
    problems.hidden = !numbers.problems.length;
    if (focused?.startsWith("accept-")) document.getElementById(focused)?.focus();
    showList("cautions", numbers.cautions);
    showList("changes", numbers.changes);
  }

  /** @type {(numbers: Numbers, measure: Measure) => HTMLElement} */
  #row(numbers, [name, read]) {
    const [now, opened] = [read(numbers), this.#opened && read(this.#opened)];
    const change = now != null && opened != null && now !== opened ? now - opened : null;
    const signed = change === null ? "" : `${change > 0 ? "+" : "−"}${Math.abs(change).toFixed(1)}`;
    const cells = [now?.toFixed(1) ?? "n/a", signed];
    if (this.lastVisit) cells.push(read(this.lastVisit)?.toFixed(1) ?? "n/a");
    return build("tr", build("th", name), ...cells.map((each) => build("td", each)));
  }

  /** @param {Numbers["problems"][number]} problem */
  #problem({ code, text, can_accept }) {
    const item = build("li", withMicroSign(text));
    if (!can_accept) return item;
    const box = Object.assign(build("input"), { type: "checkbox", id: `accept-${code}` });
    box.checked = this.#scan.state.accepted.includes(code);
    box.disabled = !this.#draft.canEdit;
    box.addEventListener("change", () => {
      const { state } = this.#draft.history;
      const others = state.accepted.filter((each) => each !== code);
      this.#draft.commit({ ...state, accepted: box.checked ? [...others, code] : others });
    });
    item.append(build("label", box, " Accept, and measure it all the same ", build("kbd", "k")));
    return item;
  }
}
