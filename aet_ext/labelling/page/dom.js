// Elements and words. Text always goes in as text, so a name such as <b> stays one.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 * @returns {T}
 */
export function get(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`the page has no ${id}`);
  return /** @type {T} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} [properties]
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves the same text alone, so that a screen reader does not repeat it.
 * @param {string} id @param {string} text */
export function write(id, text) {
  if (get(id).textContent !== text) get(id).textContent = text;
}

/** Fills an element only when `key` has changed, and keeps the focus on the control in the same place.
 * @param {HTMLElement} element @param {unknown} key @param {() => (Node | string)[]} children */
export function fill(element, key, children) {
  const text = JSON.stringify(key);
  if (filled.get(element) === text) return;
  filled.set(element, text);
  const controls = () => [...element.querySelectorAll("button, select, a")];
  const place = controls().findIndex((each) => each === document.activeElement);
  element.replaceChildren(...children());
  const again = controls()[place];
  if (again instanceof HTMLElement) again.focus();
}
/** @type {WeakMap<HTMLElement, string>} */
const filled = new WeakMap();

/** Gives it `--colour`, and `--on` for text that can be read on that.
 * @template {HTMLElement} T @param {T} element @param {string} colour */
export function tinted(element, colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(colour.slice(at, at + 2), 16) / 255) ** 2.2);
  element.style.setProperty("--colour", colour);
  element.style.setProperty("--on", 0.21 * red + 0.72 * green + 0.07 * blue > 0.18 ? "#000" : "#fff");
  return element;
}

/** @param {string} id @param {string} [title] @param {string} [text] */
export function notice(id, title, text = "") {
  get(id).hidden = !title;
  get(id).replaceChildren(make("strong", {}, title ?? ""), text);
}

let toastTimer = 0;
/** @param {string} text */
export function toast(text) {
  write("toast", capital(text));
  get("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (get("toast").hidden = true), 2500 + 45 * text.length);
}

/** Not for a sentence that starts with a file's name. @param {string} text */
export const capital = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
/** @param {number} value */
export const number = (value) => Math.round(value).toLocaleString("en");
/** It never rounds up to all. @param {number} share */
export const percent = (share) => `${share < 1 ? Math.min(99, Math.round(100 * share)) : 100}%`;
/** @param {number} count @param {string} noun */
export const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @param {number} value @param {number} low @param {number} high */
export const within = (value, low, high) => Math.max(low, Math.min(high, value));
