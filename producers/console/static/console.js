// Keeps a page up to date, and makes the "Select all" box work. The console is usable without this script.
//
// A page that should refresh has one element with the id "live", whose data-live attribute is the interval in seconds.
// The script fetches the same page again and swaps that element. Filter forms lie outside it, so typing is not
// disturbed. Ticked boxes, open folds and the keyboard's focus are carried over to the new element.
"use strict";

const FOCUSABLE = "a, button, input, summary, pre";
// This is longer than an object's page waits for a worker.
const TIMEOUT_MS = 25000;

// Identifies a control across two versions of the page. A link goes by its target, since its text may be a count.
function identityOf(control) {
  const text = control.href ? "" : control.textContent;
  return [control.tagName, control.id, control.getAttribute("href"), text].join();
}

function copyTicksAndFolds(oldPart, newPart) {
  for (const oldControl of oldPart.querySelectorAll("input[type=checkbox][id], details[id]")) {
    const newControl = newPart.querySelector(`#${CSS.escape(oldControl.id)}`);
    if (!newControl) continue;
    if (oldControl.matches("input")) {
      newControl.checked = oldControl.checked;
    } else {
      newControl.open = oldControl.open;
    }
  }
}

function replaceLivePart(oldPart, newPart) {
  copyTicksAndFolds(oldPart, newPart);
  const focused = document.activeElement;
  const hadFocus = oldPart.contains(focused);
  oldPart.replaceWith(newPart);
  if (hadFocus) {
    const controls = [...newPart.querySelectorAll(FOCUSABLE)];
    const sameControl = controls.find((control) => identityOf(control) === identityOf(focused));
    sameControl?.focus({ preventScroll: true });
  }
}

// Returns the live part as it is now. Returns null if the server is away, or answers with an error or sign-in page.
async function fetchLivePart() {
  try {
    // The header tells the server to keep a waiting message for a page that the person will see whole.
    const reply = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    return page.getElementById("live");
  } catch {
    return null;
  }
}

async function refresh() {
  // A refresh would drop the selection of someone who is copying text.
  const isTextSelected = Boolean(String(getSelection()));
  if (document.hidden || isTextSelected) return;

  const newPart = await fetchLivePart();
  // The element "stale" is the note that the page could not be refreshed.
  document.getElementById("stale").hidden = Boolean(newPart);
  if (newPart) replaceLivePart(document.getElementById("live"), newPart);
}

// The next refresh is timed from the end of the last, so that slow ones cannot pile up.
function keepRefreshing(seconds) {
  setTimeout(() => refresh().finally(() => keepRefreshing(seconds)), 1000 * seconds);
}

// The listener is on the document, because a refresh replaces the box itself.
document.addEventListener("change", ({ target }) => {
  if (target.id !== "all") return;
  for (const box of target.form.querySelectorAll("[name=uid]")) box.checked = target.checked;
});

const livePart = document.getElementById("live");
if (livePart) keepRefreshing(livePart.dataset.live);
