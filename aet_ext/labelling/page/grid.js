// A screen of cards that fits without scrolling, so that nothing unseen is ever confirmed.

import { get, make, tinted, within } from "./dom.js";
import { swatch } from "./sidebar.js";

/** @import {Class} from "./types.js" */

/**
 * @typedef {object} Card
 * @property {number} row
 * @property {string} name
 * @property {string | null} label
 * @property {string | null} guess
 * @property {boolean} suspect
 * @property {boolean} skipped
 * @property {string | null} bad
 * @property {string} [group] The class under which it was first shown.
 * @property {HTMLImageElement} [picture]
 */

const [CAPTION, SMALLEST, LARGEST, MOST] = [28, 112, 260, 60]; // Pixels, and cards.

/** @param {number} row @param {number} side */
export const pictureOf = (row, side) => `show/picture?row=${row}&side=${side}`;

export class Grid {
  element = get("grid");
  /** @type {Card[]} */
  cards = [];
  /** @type {Set<Card>} */
  selected = new Set();
  cursor = 0;
  columns = 1;
  /** @type {Class[]} */
  classes = [];
  onChange = () => {};
  onOpen = () => {};

  constructor() {
    new ResizeObserver(() => this.#lay()).observe(this.element);
  }

  /** How many cards it takes, at a size that grows with the window. */
  get capacity() {
    const { clientWidth: width, clientHeight: height } = this.element;
    const side = Math.max(SMALLEST, Math.sqrt(width * height) / 7.6);
    return within(Math.floor(width / side) * Math.floor(height / (side + CAPTION)), 4, MOST);
  }

  /** What a class's key applies to. */
  get targets() {
    return (this.selected.size ? [...this.selected] : this.cards.slice(this.cursor, this.cursor + 1)).filter(
      (card) => !card.bad,
    );
  }

  /** @param {Card[]} cards */
  show(cards) {
    this.cards = cards;
    this.cursor = 0;
    this.selected.clear();
    this.element.replaceChildren(
      ...cards.map((card, place) => {
        const element = make("div", { id: `card-${place}`, role: "option", title: card.name });
        element.dataset.name = card.name;
        element.onclick = (event) => this.#clicked(place, event.shiftKey);
        element.ondblclick = () => this.onOpen();
        return element;
      }),
    );
    this.#lay();
    this.draw();
  }

  /** @param {number} place @param {boolean} [selecting] */
  move(place, selecting = false) {
    const from = this.cursor;
    this.cursor = within(place, 0, Math.max(0, this.cards.length - 1));
    if (selecting)
      this.cards
        .slice(Math.min(from, this.cursor), Math.max(from, this.cursor) + 1)
        .forEach((card) => this.selected.add(card));
    this.draw();
  }

  toggle() {
    const card = this.cards[this.cursor];
    if (card && !this.selected.delete(card)) this.selected.add(card);
    this.draw();
  }

  draw() {
    this.cards.forEach((card, place) => {
      const element = /** @type {HTMLElement} */ (this.element.children[place]);
      const flags = {
        labelled: card.label,
        skipped: card.skipped && !card.label,
        current: place === this.cursor,
        first: this.cards[place - 1]?.group !== card.group,
        last: this.cards[place + 1]?.group !== card.group,
      };
      element.className = [
        "card",
        ...Object.entries(flags).flatMap(([flag, holds]) => (holds ? [flag] : [])),
      ].join(" ");
      element.ariaSelected = String(this.selected.has(card));
      const key = JSON.stringify([
        card.label,
        card.guess,
        card.skipped,
        card.bad,
        card.suspect,
        this.classes.map((each) => each.name + each.colour),
      ]);
      if (drawn.get(element) !== key) this.#fill(element, card);
      drawn.set(element, key);
    });
    this.element.setAttribute("aria-activedescendant", this.cards.length ? `card-${this.cursor}` : "");
    this.onChange();
  }

  /** @param {HTMLElement} element @param {Card} card */
  #fill(element, card) {
    const name = card.bad ? null : (card.label ?? (card.skipped ? null : card.guess));
    const place = this.classes.findIndex((each) => each.name === name);
    const group = this.classes.find((each) => each.name === card.group);
    if (place >= 0) tinted(element, this.classes[place].colour);
    if (group) element.style.setProperty("--group", group.colour);
    const text = name ?? (card.bad ? "Cannot be read" : card.skipped ? "Skipped" : "No label");
    const caption = make(
      "div",
      { className: "caption" },
      place >= 0 ? swatch(this.classes, place) : "",
      make("span", { className: name ? "name" : "name muted" }, text),
      !name ? "" : card.label ? "✓" : "?",
    );
    const isDoubted = card.suspect && card.guess && card.guess !== card.label;
    element.replaceChildren(
      card.bad || !card.picture
        ? make("div", { className: "picture" }, `${card.name} ${card.bad}`)
        : card.picture,
      caption,
      isDoubted ? make("span", { className: "doubt name" }, `${card.guess}?`) : "",
    );
  }

  /** @param {number} place @param {boolean} isRange */
  #clicked(place, isRange) {
    if (isRange) return this.move(place, true);
    this.cursor = place;
    this.toggle();
  }

  #lay() {
    const { clientWidth: width, clientHeight: height } = this.element;
    const count = Math.max(1, this.cards.length);
    const sides = Array.from({ length: count }, (_, at) =>
      Math.min(LARGEST, width / (at + 1), height / Math.ceil(count / (at + 1)) - CAPTION),
    );
    const side = Math.max(...sides);
    this.columns = sides.lastIndexOf(side) + 1;
    this.element.style.setProperty("--columns", String(this.columns));
    this.element.style.setProperty("--side", `${Math.floor(side)}px`);
  }
}

/** @type {WeakMap<HTMLElement, string>} */
const drawn = new WeakMap();
