// The reviewer's draft: its undo history, and saving it, which also brings the new numbers.

/** @import { Scan } from "./scan.js" */
/** @import { State } from "./segmentation.js" */
/** @import { Review } from "./types.js" */
import { ApiError, messageOf } from "./api.js";
import { toEdits } from "./edits.js";
import { History } from "./history.js";

const RETRY_MS = 3000;

/** Fires "change" whenever its state, its numbers or its status does. */
export class Draft extends EventTarget {
  /** Why the last save failed, or "". */
  problem = "";
  /** Whether the server has another draft or result, so that nothing more can be saved. */
  isOutdated = false;
  /** Whether the page is signing or leaving, and takes no more edits. */
  isClosed = false;
  /** @type {Promise<void> | null} */
  #saving = null;
  #saved;
  #scan;

  /**
   * @param {Scan} scan
   * @param {Review} review
   */
  constructor(scan, review) {
    super();
    this.#scan = scan;
    this.#saved = scan.state;
    this.review = review;
    this.revision = review.revision;
    this.editor = review.editor;
    /** @type {History<State>} */
    this.history = new History(scan.state);
    addEventListener("beforeunload", (event) => {
      if (!(this.isSaved || this.isOutdated || this.isClosed)) event.preventDefault();
    });
  }

  get isSaved() {
    return this.history.state === this.#saved;
  }

  get canSign() {
    const { may_review, result, is_queued } = this.review;
    const isBlocked = is_queued || this.editor || this.isOutdated || this.isClosed;
    return may_review && result !== null && !isBlocked;
  }

  get canEdit() {
    return this.canSign && this.#scan.segmentation !== null;
  }

  /**
   * Show a state while a gesture is under way, without keeping it.
   * @param {State} state
   */
  preview(state) {
    this.#scan.state = state;
    this.#announce();
  }

  /**
   * Keep a state as a step that can be undone, and save it.
   * @param {State} state
   * @param {number | null} frame The frame to show when the step is undone.
   * @param {boolean} amends Whether it replaces the last step.
   */
  commit(state, frame = null, amends = false) {
    if (state !== this.history.state) this.history.push(state, frame, amends);
    this.#showAndSave();
  }

  /** @param {"undo" | "redo"} direction */
  travel(direction) {
    const frame = this.history[direction]();
    this.#showAndSave();
    return frame;
  }

  /** Save the latest state. Edits made during a save go together in the next. */
  save() {
    this.#saving ??= this.#saveUntilCurrent().finally(() => {
      this.#saving = null;
      this.#announce();
    });
    return this.#saving;
  }

  /** Take the draft over from its editor, with the edits that it now has. */
  async takeOver() {
    /** @type {Review} */
    const { result, revision, edits } = await this.#scan.api.json("review");
    await this.#scan.api.send("PUT", "review/draft", { result, revision, edits, take_over: true });
  }

  async discard() {
    await this.#saving;
    await this.#scan.api.send("DELETE", "review/draft");
    this.isClosed = true;
  }

  #showAndSave() {
    this.preview(this.history.state);
    this.save();
  }

  async #saveUntilCurrent() {
    const { api, segmentation } = this.#scan;
    while (segmentation && !this.isSaved && !this.isOutdated) {
      const { state } = this.history;
      const edits = toEdits(segmentation, state);
      try {
        const body = { result: this.review.result, revision: this.revision, edits };
        const { revision, numbers } = await api.send("PUT", "review/draft", body);
        [this.revision, this.#scan.numbers, this.#saved] = [revision, numbers, state];
        this.problem = "";
        this.#announce();
      } catch (error) {
        return this.#explain(error);
      }
    }
    if (!this.isOutdated) this.problem = "";
  }

  /** @param {unknown} error */
  async #explain(error) {
    const status = error instanceof ApiError ? error.status : 500;
    this.problem = messageOf(error);
    if (status === 409) {
      this.isOutdated = true;
      this.editor = (await this.#scan.api.json("review").catch(() => null))?.editor ?? null;
    } else if (status === 0 || status > 500) setTimeout(() => this.save(), RETRY_MS);
  }

  #announce() {
    this.dispatchEvent(new Event("change"));
  }
}
