// What the page cannot know when it is made: the reader's time zone, and the present.
"use strict";

const RELOAD_MS = 120_000;
const all = (selector) => [...document.querySelectorAll(selector)];

const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const clocks = new Intl.DateTimeFormat("en-GB", clock);
const dates = new Intl.DateTimeFormat("en-GB", { ...clock, day: "numeric", month: "short" });
for (const time of all("time")) {
  const format = time.classList.contains("date") ? dates : clocks;
  time.textContent = format.format(new Date(time.dateTime));
}
document.getElementById("zone").textContent = clocks.resolvedOptions().timeZone ?? "local time";

// A reload keeps open what the reader has unfolded. Folds are known by their words less any
// counts, since both the counts and the folds' positions change.
const heading = (fold) => fold.closest(".site")?.querySelector("h2").textContent;
const key = (fold) =>
  [
    heading(fold),
    fold.closest("section")?.querySelector("h2, h3")?.textContent,
    fold.matches(".site") || fold.firstChild.textContent.replace(/[\d,]/g, ""),
  ].join("\n");
for (const fold of all("details")) {
  if (history.state?.includes(key(fold))) fold.open = true;
}

let lastUsed = 0;
for (const event of ["pointerdown", "keydown", "wheel"]) {
  addEventListener(event, () => (lastUsed = Date.now()), { passive: true });
}

const loaded = Date.now();
function refresh() {
  const now = Date.now();
  for (const mark of all("[data-expires]")) mark.hidden = now < Date.parse(mark.dataset.expires);
  const isInUse = now - lastUsed < RELOAD_MS / 4 || !getSelection().isCollapsed;
  if (now - loaded >= RELOAD_MS && !isInUse && !document.hidden && navigator.onLine) {
    history.replaceState(all("details[open]").map(key), "");
    location.reload();
  }
}
refresh();
setInterval(refresh, 5000);
