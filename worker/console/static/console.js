// Shared by every page: local times, keyboard shortcuts, dialogs and automatic refresh.

import { fitTables } from "./tables.js";

const REFRESH_MS = 4000;
const RESUBMIT_MS = 5000;

/**
 * @param {string} selector
 * @param {ParentNode} root
 */
const all = (selector, root = document) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);

/** @param {Event} event */
const targetOf = (event) => (event.target instanceof Element ? event.target : document.body);

/**
 * Write a time in the browser's zone, as "2026-03-01 14:05:09".
 * @param {string} time
 */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace("T", " ");
}

/** @param {ParentNode} root */
function showLocalTimes(root) {
  for (const each of root.querySelectorAll("time")) each.textContent = localTime(each.dateTime);
}

/** @param {number} step */
function stepThroughRows(step) {
  const rows = all("[data-row]");
  const index = rows.indexOf(/** @type {HTMLElement} */ (document.activeElement));
  rows[index < 0 ? 0 : index + step]?.focus();
}

/**
 * Whether a key press may act as a shortcut.
 * @param {KeyboardEvent} event
 */
function isPlainKey(event) {
  const isTyping = targetOf(event).matches("select, textarea, input:not([type=range], [type=checkbox], [type=radio])");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return !(isTyping || hasModifier || document.querySelector("dialog[open]"));
}

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || !isPlainKey(event)) return;
  const arrows = targetOf(event).matches("[data-row]") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  /** @type {Record<string, number | undefined>} */
  const steps = { j: 1, k: -1, ...arrows };
  const step = steps[event.key];
  const control = all("[data-key]").find((each) => each.dataset.key === event.key);
  if (step) stepThroughRows(step);
  else if (control instanceof HTMLInputElement && control.type === "search") {
    control.focus();
    control.select();
  } else if (control) control.click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  const target = targetOf(event);
  const opened = document.getElementById(target.closest("[data-opens]")?.getAttribute("data-opens") ?? "");
  if (opened instanceof HTMLDialogElement) opened.showModal();
  else if (target.closest("[data-closes]")) target.closest("dialog")?.close();
  else if (target.matches("[data-row]")) history.replaceState({ row: target.id }, "");
  else if (!target.closest("a") && getSelection()?.isCollapsed) {
    const row = target.closest("tr");
    if (row) all("[data-row]", row)[0]?.click();
  }
});

// A double click sends a form once.
/** @type {WeakMap<HTMLFormElement, number>} */
const submittedAt = new WeakMap();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || !(form instanceof HTMLFormElement) || form.method !== "post") return;
  if (Date.now() - (submittedAt.get(form) ?? 0) < RESUBMIT_MS) event.preventDefault();
  else submittedAt.set(form, Date.now());
});

// Despite `no-store`, a browser may keep a page in memory for Back. The session may have ended
// since, so the page stays blank until the server has sent it again.
addEventListener("pagehide", (event) => document.documentElement.classList.toggle("concealed", event.persisted));
addEventListener("pageshow", (event) => event.persisted && location.reload());

/** @param {ParentNode} root */
const csrfOf = (root) => root.querySelector("[name=csrf]")?.getAttribute("value");

/** @param {ParentNode} root */
const versionOf = (root) => root.querySelector("main")?.dataset.version;

/**
 * Each [data-live] part as the server last sent it, by ID.
 * @type {Map<string, string>}
 */
const served = new Map(all("[data-live]").map((each) => [each.id, each.outerHTML]));

/** @param {Document} fresh */
function replaceLiveParts(fresh) {
  const focused = document.activeElement?.id;
  for (const old of all("[data-live]")) {
    const updated = fresh.getElementById(old.id);
    if (!updated || updated.outerHTML === served.get(old.id)) continue;
    served.set(old.id, updated.outerHTML);
    showLocalTimes(updated);
    old.replaceWith(updated);
    fitTables();
  }
  if (focused && document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

// Fetch the page again and replace its [data-live] parts, or reload it if its data-version has
// changed. A page with neither only checks its session.
async function refresh() {
  const isLive = served.size > 0 || versionOf(document) !== undefined;
  const response = await fetch(isLive ? location.href : "/api/v1/me", {
    headers: { "Octopacs-Live": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(5 * REFRESH_MS),
  });
  // The session has ended, here or at the proxy. Reload to take patient data off the screen.
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = isLive ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
  // After a sign-in in another tab, this page shows the wrong user and its forms would be refused.
  if ((fresh ? csrfOf(fresh) : (await response.json()).csrf) !== csrfOf(document)) return location.reload();
  if (!fresh || document.querySelector("dialog[open]")) return;
  if (versionOf(fresh) !== versionOf(document)) return location.reload();
  replaceLiveParts(fresh);
}

let lastSuccessAt = Date.now();

async function tryRefresh() {
  if (document.hidden) return;
  const succeeded = await refresh().then(
    () => true,
    () => false,
  );
  for (const each of all("#offline")) each.hidden = succeeded;
  if (succeeded) lastSuccessAt = Date.now();
  else if (Date.now() - lastSuccessAt > 60000 * Number(document.body.dataset.idleMinutes)) {
    // The server has been unreachable past the idle timeout, so clear the patient data.
    for (const main of all("main")) {
      main.replaceChildren();
      main.dataset.version = "cleared";
    }
    document.querySelector("[role=search]")?.remove();
    lastSuccessAt = Infinity;
  }
}

function scheduleRefresh() {
  setTimeout(() => tryRefresh().then(scheduleRefresh), REFRESH_MS);
}

showLocalTimes(document);
fitTables();
addEventListener("resize", fitTables);
for (const each of all("#zone")) each.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (document.body.dataset.idleMinutes) {
  scheduleRefresh();
  document.addEventListener("visibilitychange", tryRefresh);
}
// After Back from a scan, focus its row, so that keyboard navigation continues from there.
if (history.state?.row) document.getElementById(history.state.row)?.focus();
// Drop a form's outcome from the URL, so that a reload does not repeat the message.
if (new URLSearchParams(location.search).has("done")) history.replaceState(null, "", location.pathname);
