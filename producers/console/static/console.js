// Shows times in the reader's zone, keeps a page up to date, and helps with ticking rows. The console is usable
// without this script.
//
// A page that should refresh has one element with the id "live", whose data-live attribute is the interval in seconds.
// The script fetches the same page again and swaps that element. Filter forms lie outside it, so typing is not
// disturbed. Ticked boxes, open folds and the keyboard's focus are carried over to the new element. Any other page
// fetches only its banners.
"use strict";

const FOCUSABLE = "a, button, input, summary, pre";
const TIMEOUT_MS = 25000;
const SECONDS_BETWEEN_BANNERS = 10;

// Times.

function showLocalTimes(part) {
  const options = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short" };
  const thisYear = new Intl.DateTimeFormat(undefined, options);
  const otherYear = new Intl.DateTimeFormat(undefined, { ...options, year: "numeric" });
  for (const element of part.querySelectorAll("time[datetime]")) {
    const moment = new Date(element.dateTime);
    // Text from a cluster can look like a time and be none.
    if (Number.isNaN(moment.getTime())) continue;
    const format = moment.getFullYear() === new Date().getFullYear() ? thisYear : otherYear;
    element.textContent = format.format(moment);
  }
}

function useReadersZoneInForms() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (!zone) return;
  for (const element of document.querySelectorAll("[data-readers-zone]")) {
    element[element.matches("input") ? "value" : "textContent"] = zone;
  }
}

// Ticking rows.

const rowBoxesOf = (form) => [...form.querySelectorAll("input[name=uid]")];

function showSelection() {
  for (const bar of document.querySelectorAll(".selection-bar")) {
    const boxes = rowBoxesOf(bar.closest("form"));
    const count = boxes.filter((box) => box.checked).length;
    const allBox = bar.querySelector("#all");
    allBox.checked = count === boxes.length;
    allBox.indeterminate = count > 0 && count < boxes.length;
    bar.querySelector(".select-all").hidden = false;
    bar.querySelector(".selected-count").textContent = count ? `${count} selected` : "";
  }
}

let lastTickedId = "";

// A click with Shift ticks all rows from the one that was clicked before.
function tick({ target, shiftKey }) {
  if (!target.matches(".selection input[type=checkbox]")) return;
  const boxes = rowBoxesOf(target.form);
  const ends = [boxes.findIndex((box) => box.id === lastTickedId), boxes.indexOf(target)];
  let followers = [];
  if (target.id === "all") {
    followers = boxes;
  } else if (shiftKey && ends[0] >= 0) {
    followers = boxes.slice(Math.min(...ends), Math.max(...ends) + 1);
  }
  for (const box of followers) box.checked = target.checked;
  lastTickedId = target.id;
  showSelection();
}

// Refreshing.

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

function replacePart(oldPart, newPart) {
  showLocalTimes(newPart);
  // A screen reader would read out a banner again each time that it is replaced.
  if (oldPart.isEqualNode(newPart)) return;
  copyTicksAndFolds(oldPart, newPart);

  // Several rows can have the same link, such as that to their owner.
  const focused = document.activeElement;
  const twinsIn = (part) => [...part.querySelectorAll(FOCUSABLE)].filter((control) => identityOf(control) === identityOf(focused));
  const placeAmongTwins = twinsIn(oldPart).indexOf(focused);
  oldPart.replaceWith(newPart);
  showSelection();
  if (placeAmongTwins >= 0) {
    const twins = twinsIn(newPart);
    (twins[placeAmongTwins] ?? twins[0])?.focus({ preventScroll: true });
  }
}

// Returns the status and the document of an address. The status is 0 if the server does not answer.
async function fetchPage(address) {
  try {
    // The header tells the server to keep a waiting message for a page that the person will see whole.
    const reply = await fetch(address, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return { status: reply.status, page: new DOMParser().parseFromString(await reply.text(), "text/html") };
  } catch {
    return { status: 0, page: null };
  }
}

const bannersAddress = () => `${document.body.dataset.root}banners`;

async function refresh() {
  if (document.hidden) return;
  // A refresh would drop the selection of someone who is copying text.
  const isLive = Boolean(document.getElementById("live")) && !String(getSelection());
  const { status, page } = await fetchPage(isLive ? location.href : bannersAddress());

  const hasEnded = status === 401;
  const newBanners = hasEnded ? null : page?.getElementById("banners");
  const newLivePart = page?.getElementById("live");
  const isUpToDate = status === 200 && Boolean(isLive ? newLivePart : newBanners);
  document.getElementById("ended").hidden = !hasEnded;
  document.getElementById("stale").hidden = hasEnded || isUpToDate || (!isLive && Boolean(newBanners));
  if (newBanners) replacePart(document.getElementById("banners"), newBanners);
  if (newLivePart) replacePart(document.getElementById("live"), newLivePart);
}

async function reloadOnceTheServerAnswers() {
  const { status } = await fetchPage(bannersAddress());
  if (status === 200 || status === 401) location.reload();
}

// The next turn is timed from the end of the last, so that slow ones cannot pile up.
function repeat(action, seconds) {
  setTimeout(() => action().finally(() => repeat(action, seconds)), 1000 * seconds);
}

// The listeners are on the document, because a refresh replaces the elements themselves.
document.addEventListener("click", tick);
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey || event.altKey || !search) return;
  event.preventDefault();
  search.focus();
});
// The browser restores the ticks of a page that a person comes back to.
addEventListener("pageshow", showSelection);

showLocalTimes(document);
useReadersZoneInForms();
showSelection();

if (document.querySelector("[data-retry]")) {
  repeat(reloadOnceTheServerAnswers, SECONDS_BETWEEN_BANNERS);
} else if (document.body.matches(".signed-in")) {
  repeat(refresh, document.getElementById("live")?.dataset.live ?? SECONDS_BETWEEN_BANNERS);
  // A tab in the background is not refreshed, so it catches up when it is shown.
  document.addEventListener("visibilitychange", refresh);
}
