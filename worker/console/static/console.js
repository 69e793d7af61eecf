// Shared by every page: local times, keyboard shortcuts, dialogs and automatic refresh.

const REFRESH_MS = 4000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function showLocalTimes(root) {
  for (const each of all("time", root)) {
    const date = new Date(each.dateTime);
    const shifted = new Date(date - date.getTimezoneOffset() * 60000);
    each.textContent = shifted.toISOString().slice(0, 19).replace("T", " ");
  }
}

function stepThroughRows(step) {
  const rows = all("[data-row]");
  const index = rows.indexOf(document.activeElement);
  rows[index < 0 ? 0 : index + step]?.focus();
}

// Whether a key press may act as a shortcut.
export function isPlainKey(event) {
  const isTyping = event.target.matches("select, input:not([type=range], [type=checkbox])");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return !(isTyping || hasModifier || document.querySelector("dialog[open]"));
}

document.addEventListener("keydown", (event) => {
  if (!isPlainKey(event)) return;
  const arrows = event.target.matches("[data-row]") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  const step = { j: 1, k: -1, ...arrows }[event.key];
  const control = all("[data-key]").find((each) => each.dataset.key === event.key);
  if (step) stepThroughRows(step);
  else if (control?.type === "search") control.focus(), control.select();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  else if (target.closest("[data-closes]")) target.closest("dialog").close();
  else if (!target.closest("a") && getSelection().isCollapsed) {
    target.closest("tr")?.querySelector("[data-row]")?.click();
  }
});

// Fetch the page again and replace its [data-live] parts. Reload it if its data-version has changed.
async function refresh() {
  const response = await fetch(location.href, {
    headers: { "Octopacs-Live": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(5 * REFRESH_MS),
  });
  // The session has ended, here or at the proxy. Reload to take patient data off the screen.
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const versions = [fresh, document].map((each) => each.querySelector("main").dataset.version);
  if (document.querySelector("dialog[open]")) return;
  if (versions[0] !== versions[1]) return location.reload();
  showLocalTimes(fresh);
  const focused = document.activeElement.id;
  for (const old of all("[data-live]")) {
    const updated = fresh.getElementById(old.id);
    if (updated && !updated.isEqualNode(old)) old.replaceWith(updated);
  }
  if (focused && document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

let lastSuccessAt = Date.now();

async function tryRefresh() {
  if (document.hidden) return;
  const succeeded = await refresh().then(() => true, () => false);
  document.getElementById("offline").hidden = succeeded;
  if (succeeded) lastSuccessAt = Date.now();
  else if (Date.now() - lastSuccessAt > 60000 * document.body.dataset.idleMinutes) {
    // The server has been unreachable past the idle timeout, so clear the patient data.
    const main = document.querySelector("main");
    main.replaceChildren();
    main.dataset.version = "cleared";
    document.querySelector("[role=search]").remove();
    lastSuccessAt = Infinity;
  }
}

const scheduleRefresh = () => setTimeout(() => tryRefresh().then(scheduleRefresh), REFRESH_MS);

showLocalTimes(document);
for (const each of all("#zone")) each.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (document.body.dataset.idleMinutes) {
  scheduleRefresh();
  document.addEventListener("visibilitychange", tryRefresh);
}
// After Back from a scan, focus its row, so that keyboard navigation continues from there.
document.addEventListener("click", ({ target }) => target.matches("[data-row]") && history.replaceState({ row: target.id }, ""));
if (history.state?.row) all("[data-row]").find((each) => each.id === history.state.row)?.focus();
// Drop a form's outcome from the URL, so that a reload does not repeat the message.
if (new URLSearchParams(location.search).has("done")) history.replaceState(null, "", location.pathname);
