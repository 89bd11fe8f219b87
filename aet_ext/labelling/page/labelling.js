// Labelling whole images, a screen at a time. A guess becomes a label only when the user confirms it.

import { fill, get, make, notice, number, some, toast, write } from "./dom.js";
import { Grid, pictureOf } from "./grid.js";
import { request } from "./server.js";
import { classesOf } from "./sidebar.js";

/** @import {Card} from "./grid.js" */
/** @import {Server} from "./server.js" */
/** @typedef {{view: string, name: string, cards: Card[], left: number, before: Screen | null}} Screen */

/** @type {Record<string, [string, string, string]>} Each view's tab, and what it says when it is empty. */
const VIEWS = {
  suggested: ["To label", "Nothing is left to label", "Press F to finish, or look through the other views."],
  doubtful: [
    "Least sure",
    "No guesses to show",
    "They appear once two classes have labels, for images that have none.",
  ],
  novel: ["Unusual", "Nothing to show", "Images appear here as they are looked at, the most unusual first."],
  suspects: [
    "Suspect labels",
    "No label looks wrong",
    "Labels that the other labels contradict appear here.",
  ],
  skipped: ["Skipped", "No more skipped images", "Press S to set an image aside."],
  bad: ["Unreadable", "No more unreadable images", "Such images are left out of everything."],
  class: [
    "",
    "No more images of this class",
    "Its labelled images come first, and then those guessed to be of it.",
  ],
};
const GLANCE = 250; // Milliseconds. No one has looked at a screen any sooner.

export class Labelling {
  grid = new Grid();
  large = get("large", HTMLDialogElement);
  /** @type {Screen} */
  screen = { view: "suggested", name: "", cards: [], left: 0, before: null };
  /** @type {{after: Screen, fits: number | undefined, screen: Screen} | null} Fetched ahead, so that Enter need not wait. */
  next = null;
  /** @type {(() => void)[]} */
  undos = [];
  shownAt = 0;
  turn = 0;
  edits = 0;
  isLoading = false;
  isFetching = false;
  seen = "";

  /** @type {[string, string][]} */
  help = [
    [
      "1 to 9, 0",
      "Give a class to the selected images, or to the outlined one. Shift reaches ten more classes",
    ],
    ["Enter", "Confirm every guess on the screen, and go on"],
    ["N, B", "Go to the next screen without confirming, or back"],
    ["Arrows", "Move. With Shift, select on the way"],
    ["Click, X", "Select an image. Shift and a click select up to there"],
    ["A, Escape", "Select all, or none"],
    ["Space", "Show the image large"],
    ["S", "Skip an image that you cannot tell"],
    ["Backspace", "Remove a label"],
    ["Z", "Undo"],
    ["V", "Change the view"],
  ];

  /** @param {Server} server */
  constructor(server) {
    this.server = server;
    get("labelling").hidden = false;
    this.grid.onChange = () => this.#describe();
    this.grid.onOpen = () => this.#enlarge();
    this.large.onclick = () => this.large.close();
    const buttons = {
      undo: () => this.#undo(),
      skip: () => this.#skip(),
      back: () => this.#back(),
      confirm: () => this.#confirm(),
    };
    for (const [id, action] of Object.entries(buttons)) get(id).onclick = action;
    server.onSettled = (_, saves) => {
      if (saves === null) this.seen = "";
    };
    this.#open("suggested");
  }

  focus = () => (this.large.open ? this.large : this.grid.element).focus();
  chosen = () => null;

  figures() {
    const figures = this.server.state.classes.map(({ amount, count }) => [
      number(amount),
      count
        ? count.low === count.high
          ? number(count.low)
          : `${number(count.low)}–${number(count.high)}`
        : "",
    ]);
    return { legend: figures.some((each) => each[1]) ? "labelled, and in all" : "labelled", figures };
  }

  update() {
    const { state, unsaved, lost } = this.server;
    this.grid.classes = classesOf(this.server);
    this.grid.draw();
    this.#showViews();
    if (lost || this.isLoading) return;
    const isEmpty = !this.screen.cards.length;
    const now = [state.saves, state.bad, isEmpty && [state.fits, state.suspects]].join();
    if (!unsaved.length && now !== this.seen) {
      this.seen = now;
      if (isEmpty) this.#go(this.screen.view, this.screen.name, this.screen.before);
      else this.#refresh();
    }
    this.#fetchAhead();
  }

  /** @param {string} name */
  use(name) {
    const { grid } = this;
    const isSingle = !grid.selected.size;
    this.#label(new Map(grid.targets.map((card) => [card, name])), false);
    grid.selected.clear();
    grid.move(grid.cursor + Number(isSingle));
  }

  /** @param {string} name */
  typed(name) {
    if (!this.grid.selected.size) return;
    this.use(name);
    this.focus();
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { grid } = this;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "a") return false;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns }[key];
    /** @type {Record<string, () => void>} */
    const actions = {
      Enter: () => (this.large.open ? this.large.close() : this.#confirm()),
      " ": () => (this.large.open ? this.large.close() : this.#enlarge()),
      Backspace: () => this.#label(new Map(grid.targets.map((card) => [card, null])), false),
      Escape: () => (this.large.open ? this.large.close() : (grid.selected.clear(), grid.draw())),
      a: () => ((grid.selected = new Set(grid.cards)), grid.draw()),
      x: () => grid.toggle(),
      s: () => this.#skip(),
      z: () => this.#undo(),
      n: () => this.#forward(),
      b: () => this.#back(),
      v: () => {
        const views = this.#views();
        this.#open(views[(views.indexOf(this.screen.view) + 1) % views.length]);
      },
    };
    if (step) {
      if (grid.cards[grid.cursor + step]) grid.move(grid.cursor + step, event.shiftKey);
    } else if (!Object.hasOwn(actions, key)) return false;
    else if (!event.repeat) actions[key]();
    return true;
  }

  /** @param {Map<Card, string | null>} wanted @param {boolean} areGuesses These give way to another tab's labels. */
  #label(wanted, areGuesses) {
    const changed = [...wanted].filter(([card, label]) => card.label !== label);
    if (!changed.length) return;
    const before = changed.map(([card]) => card.label);
    /** @param {(string | null)[]} labels */
    const named = (labels) => Object.fromEntries(changed.map(([card], at) => [card.name, labels[at]]));
    const after = changed.map(([, label]) => label);
    this.server.send("label", { labels: named(after), only_if: areGuesses ? named(before) : {} });
    changed.forEach(([card, label]) => (card.label = label));
    this.#did(() => {
      this.server.send("label", { labels: named(before), only_if: named(after) });
      changed.forEach(([card], at) => (card.label = before[at]));
    });
  }

  #skip() {
    const { grid } = this;
    const cards = grid.targets.filter((card) => !card.label);
    if (!cards.length) return toast("Only an image with no label can be skipped.");
    /** @param {boolean} skipped */
    const set = (skipped) => {
      this.server.send("skip", { images: cards.map((card) => card.name), skipped });
      cards.forEach((card) => (card.skipped = skipped));
    };
    const skipped = !cards.every((card) => card.skipped);
    set(skipped);
    this.#did(() => set(!skipped));
    grid.selected.clear();
    grid.move(grid.cursor + 1);
  }

  /** @param {() => void} undo */
  #did(undo) {
    const [{ screen }, { cursor }] = [this, this.grid];
    this.undos.push(() => {
      undo();
      this.#show(screen);
      this.grid.move(cursor);
    });
    this.edits += 1;
    this.grid.draw();
  }

  #undo() {
    this.edits += 1;
    this.undos.pop()?.();
  }

  #guessed() {
    return this.grid.cards.filter((card) => card.guess && !card.label && !card.skipped && !card.bad);
  }

  #confirm() {
    const cards = this.#guessed();
    const isSeen = cards.every((card) => card.picture?.complete && card.picture.naturalWidth);
    if (this.isLoading || (cards.length && performance.now() - this.shownAt < GLANCE)) return;
    if (!isSeen) return toast("Some of these images have not been shown yet.");
    this.#label(new Map(cards.map((card) => [card, card.guess])), true);
    this.#forward();
  }

  #forward() {
    const { screen, next } = this;
    if (this.isLoading || !screen.cards.length) return;
    if (next?.after === screen && next.screen.cards.length) this.#show(next.screen);
    else this.#go(screen.view, screen.name, screen);
  }

  #back() {
    if (this.screen.before) this.#show(this.screen.before);
  }

  /** @param {string} view @param {string} [name] */
  #open(view, name = "") {
    this.#go(view, name, null);
  }

  /** @param {string} view @param {string} name @param {Screen | null} before */
  async #go(view, name, before) {
    const turn = ++this.turn;
    this.isLoading = true;
    let screen = await this.#fetch(view, name, before);
    // Those that were passed over come last.
    if (view === "suggested" && screen?.cards.length === 0)
      screen = await this.#fetch(view, name, before, true);
    if (turn !== this.turn) return;
    this.isLoading = false;
    if (screen) this.#show(screen);
    else toast("More images cannot be shown until the server answers.");
  }

  async #fetchAhead() {
    const { screen, next } = this;
    const { fits } = this.server.state;
    if (this.isFetching || !screen.cards.length || (next?.after === screen && next.fits === fits)) return;
    this.isFetching = true;
    const found = await this.#fetch(screen.view, screen.name, screen);
    if (found) this.next = { after: screen, fits, screen: found };
    await Promise.allSettled(found?.cards.map((card) => card.picture?.decode()) ?? []);
    this.isFetching = false;
    if (found) this.grid.element.dataset.fits = String(fits);
    if (found) this.#fetchAhead();
  }

  /** @param {string} view @param {string} name @param {Screen | null} before @returns {Promise<Screen | null>} */
  async #fetch(view, name, before, repeats = false) {
    const rows = [];
    // What was passed over without a label is suggested again after a while.
    for (
      let each = before, back = 0;
      each && (view !== "suggested" || back < 3);
      each = each.before, back++
    ) {
      rows.push(
        ...each.cards.filter((card) => !repeats || card.label || card.skipped).map((card) => card.row),
      );
    }
    /** @type {{cards: Card[], left: number} | null} */
    const found = await request("ask/cards", { view, name, rows, count: this.grid.capacity }).catch(
      () => null,
    );
    if (!found) return null;
    const names = this.grid.classes.map((each) => each.name);
    for (const card of found.cards) {
      card.group = card.label ?? card.guess ?? undefined;
      if (!card.bad)
        card.picture = make("img", {
          className: "picture",
          alt: card.name,
          draggable: false,
          src: pictureOf(card.row, devicePixelRatio > 1 ? 384 : 256),
        });
    }
    /** @param {Card} card */
    const place = (card) => (card.group === undefined ? names.length : names.indexOf(card.group));
    if (view === "suggested" || view === "doubtful") found.cards.sort((a, b) => place(a) - place(b));
    return { view, name, before, ...found };
  }

  /** @param {Screen} screen */
  #show(screen) {
    const isOld = screen === this.screen.before;
    this.turn += 1;
    this.isLoading = false;
    if (screen !== this.screen) this.shownAt = performance.now();
    this.screen = screen;
    this.grid.show(screen.cards);
    const [, title, text] = VIEWS[screen.view];
    notice("empty", screen.cards.length ? undefined : title, screen.before ? `${text} B goes back.` : text);
    this.#showViews();
    if (isOld && !this.server.unsaved.length) this.#refresh();
    this.#fetchAhead();
  }

  /** Takes in what another tab has labelled or renamed. A guess in view never changes into another class. */
  async #refresh() {
    const { screen, edits } = this;
    const rows = screen.cards.map((card) => card.row);
    /** @type {{cards: Card[]} | null} */
    const found = await request("ask/cards", { view: "these", rows, count: 1 }).catch(() => null);
    if (!found || edits !== this.edits || this.server.unsaved.length) return void (this.seen = "");
    const names = this.server.state.classes.map((each) => each.name);
    found.cards.forEach(({ label, skipped, bad, guess }, at) => {
      const card = Object.assign(screen.cards[at], { label, skipped, bad });
      if (card.guess && !names.includes(card.guess)) card.guess = guess;
      if (card.group && !names.includes(card.group)) card.group = card.label ?? card.guess ?? undefined;
    });
    this.grid.draw();
  }

  #views() {
    const { skipped, bad } = this.server.state;
    return [
      "suggested",
      "doubtful",
      "novel",
      "suspects",
      ...(skipped ? ["skipped"] : []),
      ...(bad ? ["bad"] : []),
    ];
  }

  #showViews() {
    const { suspects, skipped, bad } = this.server.state;
    const { view, name } = this.screen;
    const names = this.grid.classes.map((each) => each.name);
    /** @type {Record<string, number | undefined>} */
    const sizes = { suspects, skipped, bad };
    fill(get("views"), [view, name, sizes, names], () => {
      const tabs = this.#views().map((each) =>
        make(
          "button",
          { ariaPressed: String(each === view), onclick: () => this.#open(each) },
          VIEWS[each][0],
          sizes[each] ? make("span", { className: "badge" }, number(sizes[each])) : "",
        ),
      );
      const options = names.map((each) => new Option(each, each, false, view === "class" && each === name));
      const choice = make("select", { ariaLabel: "Show one class" }, new Option("By class", ""), ...options);
      choice.onchange = () => this.#open(choice.value ? "class" : "suggested", choice.value);
      return [...tabs, choice];
    });
  }

  #enlarge() {
    if (!this.grid.cards.length) return;
    this.grid.selected.clear();
    this.large.showModal();
    this.grid.draw();
  }

  #describe() {
    const { grid, screen } = this;
    const guessed = this.#guessed().length;
    let hint = `${some(screen.left, "image")} from here on. Press a class's key to correct one.`;
    if (!grid.classes.length) hint = "Name your classes on the left. Escape then comes back to the images.";
    else if (grid.selected.size) hint = `${number(grid.selected.size)} selected. Press a class's key.`;
    else if (guessed) hint = "Click any wrong guesses and press their class's key. Then confirm the rest.";
    else if (screen.view === "suggested")
      hint = "Press a class's key for each image. Guesses come on the next screens.";
    write("grid-hint", grid.cards.length ? hint : "");
    write("confirm-text", guessed ? `Confirm ${number(guessed)}` : "Next");
    get("confirm", HTMLButtonElement).disabled = get("skip", HTMLButtonElement).disabled = !grid.cards.length;
    get("undo", HTMLButtonElement).disabled = !this.undos.length;
    get("back", HTMLButtonElement).disabled = !screen.before;
    const card = grid.cards[grid.cursor];
    if (!this.large.open) return;
    if (!card) return this.large.close();
    const picture = get("large-picture", HTMLImageElement);
    if (picture.dataset.name !== card.name) {
      // The small one stands in, so that the last image is never shown under this one's name.
      picture.src = card.picture?.src ?? "";
      picture.dataset.name = card.name;
      const sharp = make("img", { src: pictureOf(card.row, 1600) });
      sharp.onload = () => void (picture.dataset.name === card.name && (picture.src = sharp.src));
    }
    write(
      "large-class",
      card.bad
        ? "Cannot be read"
        : card.label
          ? `${card.label} ✓`
          : card.guess
            ? `${card.guess}?`
            : "No label",
    );
    write("large-name", card.name);
  }
}
