// Building and updating the page. Strings only ever become text, so no name can become markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const key = (name) => element("kbd", {}, name);

export const css = (colour) => `rgb(${colour.join(" ")})`;

export function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = css(colour);
  return made;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const shown = new WeakMap();

/** Rebuild an element only when its `data` changes, so that a click or a selection in it isn't lost. */
export function render(parent, data, build) {
  const text = JSON.stringify(data);
  if (shown.get(parent) === text) return;
  shown.set(parent, text);
  parent.replaceChildren(...build(data));
}

export function setStatus(selector, state, text) {
  $(selector).dataset.state = state;
  $(selector).textContent = text;
}

let toastTimer;

export function toast(text, seconds = 5) {
  Object.assign($("#toast"), { textContent: text, hidden: !text });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), 1000 * seconds);
}

/** The key's name, in which the number row is digits on any keyboard layout. */
export const keyOf = (event) => /^(?:Digit|Numpad)(\d)$/.exec(event.altKey || event.code)?.[1] ?? event.key.toLowerCase();
