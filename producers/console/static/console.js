// Refreshes the live part of a page. Filters lie outside it, and ticks, folds and focus are carried over.
"use strict";

const FOCUSABLE = "a, button, input, summary, pre";

function isSame(one, other) {
  const names = (each) => [each.tagName, each.id, each.getAttribute("href"), each.href ? "" : each.textContent].join();
  return names(one) === names(other);
}

function carryOver(old, fresh) {
  for (const each of old.querySelectorAll("input[type=checkbox][id], details[id]")) {
    const twin = fresh.querySelector(`#${CSS.escape(each.id)}`);
    if (twin) Object.assign(twin, each.matches("input") ? { checked: each.checked } : { open: each.open });
  }
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  if (focused) [...fresh.querySelectorAll(FOCUSABLE)].find((each) => isSame(each, focused))?.focus({ preventScroll: true });
}

async function refresh() {
  if (document.hidden || String(getSelection())) return;
  let fresh = null;
  try {
    const reply = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(25000) });
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  } catch {
    // The note below says so.
  }
  document.getElementById("stale").hidden = Boolean(fresh);
  if (fresh) carryOver(document.getElementById("live"), fresh);
}

function keepRefreshing(seconds) {
  setTimeout(() => refresh().finally(() => keepRefreshing(seconds)), 1000 * seconds);
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const each of target.form.querySelectorAll("[name=uid]")) each.checked = target.checked;
});
if (document.getElementById("live")) keepRefreshing(document.getElementById("live").dataset.live);
