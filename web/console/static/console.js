// The pages work without this. It keeps them live, and puts times into the reader's zone.
import { morph } from "./morph.js";

const EVERY = 2000;
const TIMEOUT = 5000;
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  hourCycle: "h23", timeZoneName: "short",
});
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const parts = all("[data-live]");
let freshAt = new Date();

function localise(root) {
  for (const time of all("time", root)) {
    const instant = new Date(time.dateTime);
    const year = instant.getFullYear();
    time.textContent = (year === new Date().getFullYear() ? "" : `${year} `) + clock.format(instant);
    time.title = time.dateTime;
  }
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
  const problem = page.getElementById("problem")?.textContent;
  // A screen with a mistake in one of its filters has the status 400, and is live all the same.
  if (!response.ok && (problem || response.status !== 400)) {
    return `Trying again: ${problem ?? `the answer was an error ${response.status}`}`;
  }
  if (!parts.length) location.reload();
  localise(page);
  const focused = document.activeElement;
  const behind = parts.filter((part) => morph(part, page.getElementById(part.id) ?? part));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row moved
  document.dispatchEvent(new Event("refreshed"));
  if (behind.length) return "The text that you have selected is out of date.";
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

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  byId("search")?.select();
});

byId("zone").textContent = clock.resolvedOptions().timeZone;
localise(document);
if (parts.length || all("[data-retry]").length) keepLive();
if (!parts.length) byId("pulse").hidden = true;
