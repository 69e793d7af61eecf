// Local times, keys, dialogs, and keeping a page up to date.

const REFRESH_MS = 4000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function showLocalTimes(root) {
  for (const each of all("time", root)) {
    const moment = new Date(each.dateTime);
    const shifted = new Date(moment - moment.getTimezoneOffset() * 60000);
    each.textContent = shifted.toISOString().slice(0, 19).replace("T", " ");
  }
}

function stepThroughRows(by) {
  const rows = all("[data-row]");
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + by]?.focus();
}

export function isPlainKey(event) {
  const isTyping = event.target.matches("select, input:not([type=range], [type=checkbox])");
  const isHeld = event.ctrlKey || event.metaKey || event.altKey;
  return !(isTyping || isHeld || document.querySelector("dialog[open]"));
}

document.addEventListener("keydown", (event) => {
  if (!isPlainKey(event)) return;
  const arrows = event.target.matches("[data-row]") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  const by = { j: 1, k: -1, ...arrows }[event.key];
  const control = all("[data-key]").find((each) => each.dataset.key === event.key);
  if (by) stepThroughRows(by);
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

async function refresh() {
  const answer = await fetch(location.href, {
    headers: { "Octopacs-Live": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(5 * REFRESH_MS),
  });
  // The session has ended, here or at the proxy, so the patients leave the screen.
  if (answer.type === "opaqueredirect" || [401, 403].includes(answer.status)) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  const versions = [fresh, document].map((each) => each.querySelector("main").dataset.version);
  if (document.querySelector("dialog[open]")) return;
  if (versions[0] !== versions[1]) return location.reload();
  showLocalTimes(fresh);
  const focused = document.activeElement.id;
  for (const old of all("[data-live]")) {
    const now = fresh.getElementById(old.id);
    if (now && !now.isEqualNode(old)) old.replaceWith(now);
  }
  if (focused && document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

let answeredAt = Date.now();

async function tryRefresh() {
  if (document.hidden) return;
  const isAnswered = await refresh().then(() => true, () => false);
  document.getElementById("offline").hidden = isAnswered;
  if (isAnswered) answeredAt = Date.now();
  else if (Date.now() - answeredAt > 60000 * document.body.dataset.idleMinutes) {
    // The session is over, though nobody is there to say so.
    const main = document.querySelector("main");
    main.replaceChildren();
    main.dataset.version = "cleared";
    document.querySelector("[role=search]").remove();
    answeredAt = Infinity;
  }
}

const keepFresh = () => setTimeout(() => tryRefresh().then(keepFresh), REFRESH_MS);

showLocalTimes(document);
for (const each of all("#zone")) each.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (document.body.dataset.idleMinutes) {
  keepFresh();
  document.addEventListener("visibilitychange", tryRefresh);
}
// Back from a scan, the keys go on from its row.
document.addEventListener("click", ({ target }) => target.matches("[data-row]") && history.replaceState({ row: target.id }, ""));
if (history.state?.row) all("[data-row]").find((each) => each.id === history.state.row)?.focus();
// What a form has done is said once, not at every reload.
if (new URLSearchParams(location.search).has("done")) history.replaceState(null, "", location.pathname);
