// The pages work without this. It keeps them live, and puts times into the reader's zone.
const EVERY = 2000;
const TIMEOUT = 5000;
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  hourCycle: "h23", timeZoneName: "short",
});
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const served = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));
let freshAt = new Date();

function localise(root) {
  for (const time of all("time", root)) {
    const instant = new Date(time.dateTime);
    const year = instant.getFullYear();
    time.textContent = (year === new Date().getFullYear() ? "" : `${year} `) + clock.format(instant);
    time.title = time.dateTime;
  }
}

// Keeps the reader's place: the link in focus, and how far each table is scrolled.
function swap(part, fresh) {
  served.set(part.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) && document.activeElement.href;
  const scrolled = all(".scroll", part).map((table) => table.scrollLeft);
  localise(fresh);
  part.replaceChildren(...fresh.childNodes);
  all(".scroll", part).forEach((table, n) => (table.scrollLeft = scrolled[n] ?? 0));
  all("a", part).find((link) => link.href === focused)?.focus({ preventScroll: true });
}

function showStale(why) {
  document.body.classList.toggle("stale", Boolean(why));
  byId("pulse").textContent = why ? "Not live" : "Live";
  byId("stale").hidden = !why;
  const text = why ? `This is how things were at ${clock.format(freshAt)}. ${why}` : "";
  if (byId("stale").textContent !== text) byId("stale").textContent = text;
}

async function refresh() {
  const options = { headers: { "Loopsteer-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT) };
  const response = await fetch(location.href, options);
  if (response.redirected) return "You are logged out. Reload the page to log in.";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return `Trying again: ${page.getElementById("problem").textContent}`;
  if (!served.size) location.reload();
  const selection = getSelection();
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh.innerHTML === served.get(part.id)) continue;
    if (!selection.isCollapsed && selection.containsNode(part, true)) {
      return "It is paused while you have text selected.";
    }
    swap(part, fresh);
  }
  freshAt = new Date();
}

async function keepLive() {
  byId("pulse").hidden = false;
  showStale();
  document.addEventListener("visibilitychange", () => {
    if (new Date() - freshAt > TIMEOUT) showStale("Catching up…");
  });
  // A slow answer is asked for less often, so that consoles give way to a busy service.
  for (let took = 0; ; ) {
    await new Promise((wake) => setTimeout(wake, Math.min(EVERY + 10 * took, TIMEOUT)));
    if (document.hidden) continue;
    const began = performance.now();
    showStale(await refresh().catch(() => "No answer has come since; check your connection. Trying again."));
    took = performance.now() - began;
  }
}

byId("zone").textContent = clock.resolvedOptions().timeZone;
localise(document);
if (served.size || all("[data-retry]").length) keepLive();
if (!served.size) byId("pulse").hidden = true;
