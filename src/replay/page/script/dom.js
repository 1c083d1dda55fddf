// Small helpers for building the page.
//
// Everything from a recording reaches the page through `element` or `show`. They add strings as text, never as HTML.

const $ = (selector) => document.querySelector(selector);

/** `element("p.dim", "text", child)` is a `p` of the class `dim`. It flattens lists, and skips `null` and `false`. */
function element(tagAndClasses, ...content) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...content.flat(Infinity).filter(Boolean));
  return made;
}

/** Replaces what the element with this selector holds. */
function show(selector, ...content) {
  $(selector).replaceChildren(...content.flat(Infinity).filter(Boolean));
}

/** A button that looks like a link. */
function action(content, onClick) {
  const button = element("button.link", content);
  button.onclick = onClick;
  return button;
}

/** `count(2, "write")` is "2 writes". */
function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function timeInWords(seconds) {
  return `${seconds.toFixed(3)} s`;
}

function durationInWords(seconds) {
  if (seconds < 0.0005) return "less than 1 ms";
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

/** The place of the last item of a sorted list that is at most `limit`, or -1. */
function lastAtMost(list, limit, valueOf = (item) => item) {
  let low = 0;
  let high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (valueOf(list[middle]) <= limit) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Scrolls `box` just far enough to show `child`. Unlike `scrollIntoView`, it leaves the rest of the page still. */
function scrollWithin(box, child) {
  if (!child) return;
  const outer = box.getBoundingClientRect();
  const inner = child.getBoundingClientRect();
  if (inner.top < outer.top) box.scrollTop -= outer.top - inner.top;
  else if (inner.bottom > outer.bottom) box.scrollTop += inner.bottom - outer.bottom;
}
