// Run commands from keys and from buttons. A key works wherever the focus is, except in a text field.

/**
 * @typedef {object} Command
 * @property {string[]} keys As KeyboardEvent.key, after "Ctrl+" and, for a named key, "Shift+".
 * @property {() => unknown} run
 * @property {() => boolean} [isEnabled]
 * @property {() => boolean} [isOn] For a button that shows whether it is selected.
 * @property {boolean} [repeats] Whether holding its key down runs it again.
 */

/** @type {Map<string, Command>} By the `data-command` of their buttons. */
const commands = new Map();

/**
 * Add commands. Of those that share a key, the last that is enabled gets it.
 * @param {Record<string, Command>} added
 */
export function addCommands(added) {
  for (const [name, command] of Object.entries(added)) commands.set(name, command);
  showCommands();
}

/** Update each button from its command. */
export function showCommands() {
  for (const button of document.querySelectorAll("button")) {
    if (!button.dataset.command) continue;
    const command = commands.get(button.dataset.command);
    button.disabled = !(command && isEnabled(command));
    if (command?.isOn) button.setAttribute("aria-pressed", String(command.isOn()));
  }
}

/** @param {Command} command */
const isEnabled = (command) => command.isEnabled?.() ?? true;

/** @param {Command} command */
async function run(command) {
  const done = command.run();
  showCommands();
  await done;
  showCommands();
}

/** @param {KeyboardEvent} event */
function nameOf(event) {
  const { key, shiftKey } = event;
  // Caps Lock does not change what a key does.
  const byShift = shiftKey ? key.toUpperCase() : key.toLowerCase();
  const letter = event.getModifierState("CapsLock") ? byShift : key;
  const name = key.length === 1 ? letter : `${shiftKey ? "Shift+" : ""}${key}`;
  if (event.getModifierState("AltGraph")) return name;
  if (event.altKey) return "";
  return event.ctrlKey || event.metaKey ? `Ctrl+${name}` : name;
}

/** Whether the focused element has its own use for this key. */
function belongsToTarget(/** @type {KeyboardEvent} */ { target, key }) {
  if (!(target instanceof Element)) return false;
  if (document.querySelector("dialog[open]")) return true;
  if (target.closest("dialog")) return false; // the focus lingers in a dialog that has just closed
  if (target.matches("textarea, input:not([type=range], [type=checkbox])")) return true;
  if (target.matches("select") && ["ArrowUp", "ArrowDown"].includes(key)) return true;
  return [" ", "Enter"].includes(key) && target.matches("a, button, [type=checkbox], select, summary");
}

// In the capture phase, so that these keys come before the shortcuts of console.js.
addEventListener(
  "keydown",
  (event) => {
    if (belongsToTarget(event)) return;
    const name = nameOf(event);
    const command = [...commands.values()].findLast((it) => it.keys.includes(name) && isEnabled(it));
    if (!command) return;
    event.preventDefault();
    event.stopPropagation();
    if (command.repeats || !event.repeat) run(command);
  },
  { capture: true },
);

addEventListener("click", ({ target, detail }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  const command = commands.get(button?.dataset.command ?? "");
  if (!command) return;
  if (detail) button?.blur(); // after a mouse click, Space and Enter stay shortcuts
  run(command);
});

// Likewise after a choice by mouse in one of the viewer's lists, the arrows stay shortcuts.
addEventListener("pointerdown", ({ target }) => {
  if (!(target instanceof HTMLSelectElement && target.closest("#viewer"))) return;
  target.addEventListener("change", () => target.blur(), { once: true });
});
