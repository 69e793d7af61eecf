// Undo and redo.

const MAX_STEPS = 100;

/** @template T */
export class History {
  /** @type {{state: T, frame: number | null}[]} Each state, and the frame whose edit led to it. */
  #steps;
  #at = 0;

  /** @param {T} state */
  constructor(state) {
    this.#steps = [{ state, frame: null }];
  }

  get state() {
    return this.#steps[this.#at].state;
  }

  get canUndo() {
    return this.#at > 0;
  }

  get canRedo() {
    return this.#at < this.#steps.length - 1;
  }

  /**
   * @param {T} state
   * @param {number | null} frame
   * @param {boolean} amends Whether it replaces the last step.
   */
  push(state, frame, amends) {
    const kept = this.#steps.slice(0, amends && this.canUndo ? this.#at : this.#at + 1);
    this.#steps = [...kept, { state, frame }].slice(-MAX_STEPS);
    this.#at = this.#steps.length - 1;
  }

  /** Undo a step, and return the frame that it changed. */
  undo() {
    return this.canUndo ? this.#steps[this.#at--].frame : null;
  }

  /** Redo a step, and return the frame that it changes. */
  redo() {
    return this.canRedo ? this.#steps[++this.#at].frame : null;
  }
}
