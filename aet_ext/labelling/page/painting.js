// Painting strokes over an image, under which the prediction follows.

import { fill, get, make, notice, number, percent, toast, within, write } from "./dom.js";
import { request, store, stored } from "./server.js";
import { classesOf } from "./sidebar.js";
import { Stage } from "./stage.js";

/** @import {Server} from "./server.js" */
/** @import {Point, Scene} from "./stage.js" */
/** @import {Change} from "./types.js" */

const [THINNEST, THICKEST] = [1, 1000]; // The brush's width, in the image's pixels.

export class Painting {
  stage = new Stage();
  /** @type {Scene | null} Bad ones too. */
  scene = null;
  /** @type {string | null} */
  label = null;
  /** @type {string[]} */
  names = [];
  isErasing = false;
  width = 0;
  shown = { guess: true, doubt: false, marks: true };
  /** @type {number[]} */
  bands = [];
  /** @type {Point[]} The brush's place last, after those of a stroke that is under way. */
  points = [];
  isDown = false;
  isSpaceHeld = false;
  /** @type {Change[]} This tab's strokes, to undo. */
  strokes = [];
  /** @type {{change: Change, saves: number}[]} Saved strokes that the tiles in view do not have yet. */
  landing = [];
  /** @type {number[][]} */
  offered = [];
  /** @type {Point[]} Those that are still to be asked about. */
  spots = [];
  /** @type {{shares: number[], part: number}} */
  areas = { shares: [], part: 0 };
  areasFor = "";
  turn = 0;
  opened = 0;
  viewTimer = 0;
  slowTimer = 0;

  /** @type {[string, string][]} */
  help = [
    ["1 to 9, 0", "Choose the brush's class. Shift reaches ten more classes"],
    ["E", "Erase"],
    ["Wheel, [ ]", "Change the brush's size"],
    ["Ctrl and wheel, + −", "Zoom. W shows the whole image"],
    ["Space and drag", "Pan. The right or middle button does too, and Shift with the arrows"],
    ["Arrows, D", "Move the brush, and put it down or lift it"],
    ["P, U, M", "Show or hide the prediction, where it is unsure, and your strokes"],
    ["K", "Say the class of some random spots, for a fair estimate"],
    ["Z", "Undo a stroke"],
    ["N", "Go to the image that is most worth painting"],
    [", . and I", "Go to the image before or after, or choose one"],
  ];

  /** @param {Server} server @param {() => void} showSidebar */
  constructor(server, showSidebar) {
    this.server = server;
    this.showSidebar = showSidebar;
    get("painting").hidden = get("check").hidden = false;
    server.onSettled = (change, saves) => {
      if (saves !== null && change.kind === "stroke") this.landing.push({ change, saves });
    };
    this.stage.onMoved = () => {
      clearTimeout(this.viewTimer);
      this.viewTimer = setTimeout(() => this.#tellView(), 120);
    };
    this.stage.onDrawn = (layer, version) => {
      this.stage.canvas.dataset[layer] = version;
      if (layer === "image" && this.opened === this.turn) {
        clearTimeout(this.slowTimer);
        get("stage-notice").hidden = true;
      }
      const left = this.landing.filter(({ saves }) => layer !== "marks" || saves > Number(version.slice(2)));
      if (left.length === this.landing.length) return;
      this.landing = left;
      this.#draw();
    };
    for (const [id, key] of Object.entries({
      eraser: "e",
      check: "k",
      "show-guess": "p",
      "show-doubt": "u",
      "show-marks": "m",
      "image-open": "i",
      fit: "w",
      unstroke: "z",
      next: "n",
    })) {
      get(id).onclick = this.#actions[key];
    }
    const brush = get("brush", HTMLInputElement);
    brush.oninput = () => this.#resize((THICKEST / THINNEST) ** (brush.valueAsNumber / 100));
    get("contrast").oninput = () => this.#draw();
    get("image-search").oninput = () => this.#list();
    get("image-search").onkeydown = ({ key }) =>
      void (key === "Enter" && get("image-list").querySelector("button")?.click());
    addEventListener("focus", () => this.#tellView());
    this.#listen();
    this.#open({ name: stored(`aet ${server.state.id} image`) ?? "" });
  }

  focus = () => this.stage.canvas.focus();
  chosen = () => (this.isErasing ? null : this.label);

  figures() {
    const { shares, part } = this.areas;
    const figures = this.server.state.classes.map(({ amount }, at) => [
      shares.length ? percent(shares[at] ?? 0) : "",
      amount ? `${number(amount)} px` : "not painted",
    ]);
    return { legend: shares.length ? `${part < 1 ? "so far" : "this image"}, and painted` : "", figures };
  }

  update() {
    const names = classesOf(this.server).map(({ name }) => name);
    // A class that was renamed keeps its place.
    if (!names.includes(this.label ?? ""))
      this.label = names[this.names.indexOf(this.label ?? "")] ?? names[0] ?? null;
    this.names = names;
    const [row, now] = [this.stage.scene?.row, `${this.stage.scene?.row} ${this.server.state.answered}`];
    if (row !== undefined && now !== this.areasFor && !this.server.lost) {
      this.areasFor = now;
      request("ask/areas", { row }).then(
        (areas) => now === this.areasFor && ((this.areas = areas), this.showSidebar()),
        () => {},
      );
    }
    this.#draw();
  }

  /** @param {string} name */
  use(name) {
    if (this.spots.length) return this.#answerSpot(name);
    this.#lift();
    [this.label, this.isErasing] = [name, false];
    this.#changed();
  }

  /** @param {string} name */
  typed(name) {
    this.spots = [];
    this.use(name);
  }

  /** @type {Record<string, () => void>} */
  #actions = {
    e: () => (this.#lift(), (this.isErasing = !this.isErasing), this.#changed()),
    p: () => this.#toggle("guess"),
    u: () => this.#toggle("doubt"),
    m: () => this.#toggle("marks"),
    k: () => (this.spots.length ? this.#showSpots([]) : this.#checkSpots()),
    s: () => this.spots.length && this.#showSpots(this.spots.slice(1)),
    escape: () => this.spots.length && this.#showSpots([]),
    w: () => this.stage.fit(),
    z: () => this.#undo(),
    n: () => this.#next(),
    d: () => (this.isDown ? this.#lift() : this.#press(this.#place)),
    i: () => (get("images", HTMLDialogElement).showModal(), this.#list()),
    "[": () => this.#resize(this.width / 1.25),
    "]": () => this.#resize(this.width * 1.25),
    "+": () => this.#zoom(1.4),
    "=": () => this.#zoom(1.4),
    "-": () => this.#zoom(1 / 1.4),
    ",": () => this.#step(-1),
    ".": () => this.#step(1),
    " ": () => this.#holdSpace(true),
  };

  /** @param {KeyboardEvent} event */
  key(event) {
    const { stage } = this;
    const key = event.key.toLowerCase();
    if ((event.ctrlKey || event.metaKey) && key !== "z") return false;
    const way = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] }[key];
    if (way && event.shiftKey) stage.pan(-80 * way[0], -80 * way[1]);
    else if (way) {
      const [[x, y], step] = [this.#place, Math.max(1, 8 / stage.zoom)];
      const [top, left, height, width] = stage.window;
      this.#moveTo([
        within(x + step * way[0], left, left + width - 1),
        within(y + step * way[1], top, top + height - 1),
      ]);
    } else if (!Object.hasOwn(this.#actions, key)) return false;
    else if (!event.repeat || "[]+=-".includes(key)) this.#actions[key]();
    return true;
  }

  #listen() {
    const { stage } = this;
    const { canvas } = stage;
    /** @type {[number, number] | null} */
    let grabbed = null;
    /** @param {MouseEvent} event @returns {[number, number]} */
    const at = (event) => [
      event.clientX - canvas.getBoundingClientRect().left,
      event.clientY - canvas.getBoundingClientRect().top,
    ];
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      if (event.button || this.isSpaceHeld) grabbed = at(event);
      else this.#press(stage.pointAt(...at(event)));
    };
    canvas.onpointermove = (event) => {
      if (!grabbed) return this.#moveTo(stage.pointAt(...at(event)));
      stage.pan(at(event)[0] - grabbed[0], at(event)[1] - grabbed[1]);
      grabbed = at(event);
    };
    canvas.onpointerup = canvas.onpointercancel = () => ((grabbed = null), this.#lift());
    canvas.onpointerleave = () => void (this.isDown || ((this.points = []), this.#draw()));
    canvas.oncontextmenu = (event) => event.preventDefault();
    const turned = (/** @type {WheelEvent} */ event) => {
      event.preventDefault();
      const factor = Math.exp(-within(event.deltaY * (event.deltaMode ? 33 : 1), -100, 100) / 450);
      if (event.ctrlKey || event.metaKey) stage.magnify(factor ** 1.5, ...at(event));
      else this.#resize(this.width * factor);
    };
    canvas.addEventListener("wheel", turned, { passive: false });
    addEventListener("keyup", ({ key }) => key === " " && this.#holdSpace(false));
    addEventListener("blur", () => (this.#holdSpace(false), this.#lift()));
  }

  /** @returns {Point} */
  get #place() {
    return (
      this.points.at(-1) ??
      this.stage.pointAt(this.stage.canvas.clientWidth / 2, this.stage.canvas.clientHeight / 2)
    );
  }

  /** @param {Point} point */
  #press(point) {
    if (!this.stage.scene || this.spots.length) return;
    if (this.label === null) return toast("Name a class first, on the left.");
    this.#lift();
    [this.points, this.isDown, this.shown.marks] = [[point], true, true];
    this.#draw();
  }

  /** @param {Point} point */
  #moveTo(point) {
    if (this.isDown) this.points.push(point);
    else this.points = [point];
    this.#draw();
  }

  #lift() {
    if (!this.isDown || !this.scene) return;
    const points = this.points.map((point) => point.map((each) => Math.round(100 * each) / 100));
    this.#tellView(this.#place);
    this.strokes.push(
      this.server.send("stroke", {
        image: this.scene.name,
        label: this.chosen(),
        radius: this.width / 2,
        points,
      }),
    );
    [this.points, this.isDown] = [this.points.slice(-1), false];
  }

  async #checkSpots() {
    const { scene } = this.stage;
    this.#lift();
    const spots = scene && (await request("ask/spots", { row: scene.row }).catch(() => null));
    if (!spots || scene !== this.stage.scene) return;
    if (spots.length) this.#showSpots(spots);
    else toast("This image has no spot left to check.");
  }

  /** @param {string} label */
  #answerSpot(label) {
    const [point, ...rest] = this.spots;
    this.strokes.push(
      this.server.send("stroke", { image: this.scene?.name, label, radius: 0.5, points: [point] }),
    );
    this.#showSpots(rest);
  }

  /** @param {Point[]} spots */
  #showSpots(spots) {
    this.spots = spots;
    if (spots.length) this.stage.centre(spots[0], Math.max(3, this.stage.zoom));
    else if ((this.stage.scene?.top ?? 0) <= 3) this.stage.fit();
    this.#draw();
  }

  #undo() {
    this.#lift();
    const stroke = this.strokes.pop();
    if (!stroke) return;
    this.server.send("undo", { stroke: stroke.id });
    if (stroke.image !== this.scene?.name) this.#open({ name: stroke.image });
    else if (this.spots.length && stroke.radius === 0.5) this.#showSpots([stroke.points[0], ...this.spots]);
  }

  /** @param {number} width */
  #resize(width) {
    if (!this.isDown) this.width = within(width, THINNEST, THICKEST);
    this.#draw();
  }

  /** @param {number} factor */
  #zoom(factor) {
    const [{ stage }, [x, y]] = [this, this.#place];
    stage.magnify(factor, stage.left + (x + 0.5) * stage.zoom, stage.top + (y + 0.5) * stage.zoom);
  }

  /** @param {"guess" | "doubt" | "marks"} layer */
  #toggle(layer) {
    this.shown[layer] = !this.shown[layer];
    this.#draw();
  }

  /** @param {boolean} isHeld */
  #holdSpace(isHeld) {
    this.isSpaceHeld = isHeld;
    this.stage.canvas.classList.toggle("panning", isHeld);
  }

  /** @param {number} by */
  #step(by) {
    const count = this.server.state.images;
    this.#open({ row: ((this.scene?.row ?? 0) + by + count) % count });
  }

  async #next() {
    const found = await request("ask/next", { row: this.scene?.row ?? 0, offered: this.offered }).catch(
      () => null,
    );
    if (!found)
      return toast(
        this.server.lost ? "The server does not answer." : "There is nothing else to suggest yet.",
      );
    if ("x" in found) this.offered.push([found.row, found.x, found.y]);
    await this.#open({ row: found.row }, "x" in found ? [found.x, found.y] : undefined);
  }

  /** @param {{row?: number, name?: string}} wanted @param {Point} [place] Where to look, if the image is large. */
  async #open(wanted, place) {
    const [{ stage }, turn] = [this, ++this.turn];
    this.#lift();
    clearTimeout(this.slowTimer);
    this.slowTimer = setTimeout(
      () => notice("stage-notice", "Opening the image", "A large one is read through once."),
      500,
    );
    /** @type {Scene | null} */
    const scene = await request("ask/image", wanted).catch(() => null);
    if (turn !== this.turn) return;
    if (!scene || scene.bad) clearTimeout(this.slowTimer);
    if (!scene) return toast("Another image cannot be shown until the server answers.");
    this.#lift();
    [this.scene, stage.scene, this.points, this.areas] = [
      scene,
      scene.bad ? null : scene,
      [],
      { shares: [], part: 0 },
    ];
    [this.areasFor, this.opened, this.spots] = ["", turn, []];
    store(`aet ${this.server.state.id} image`, scene.name);
    write("image-name", scene.name);
    if (scene.bad) notice("stage-notice", "This image cannot be used", `${scene.bad}. Press N to go on.`);
    else {
      if (!this.bands.length) this.#offerBands(scene);
      if (place && Math.max(scene.height, scene.width) > 1536) stage.centre(place, 1);
      // All of a huge scene takes a while to read, so it opens on a part.
      else if (scene.top > 3) stage.centre([scene.width / 2, scene.height / 2], 1);
      else stage.fit();
      this.width ||= within(Math.round(10 / stage.zoom), 3, 24);
      this.#tellView();
    }
    this.update();
    this.showSidebar();
  }

  /** @param {Scene} scene */
  #offerBands({ bands: count, deep }) {
    this.bands = count === 1 ? [0] : [0, 1, 2].map((band) => Math.min(band, count - 1));
    get("contrast", HTMLInputElement).value = deep ? "3" : "0";
    if (count === 1 || (count === 3 && !deep)) return;
    const choices = ["Red", "Green", "Blue"].map((colour, at) => {
      const options = Array.from(
        { length: count },
        (_, band) => new Option(String(band + 1), String(band), false, band === this.bands[at]),
      );
      const choice = make(
        "select",
        { ariaLabel: `The band shown as ${colour.toLowerCase()}`, title: colour },
        ...options,
      );
      choice.onchange = () => ((this.bands[at] = Number(choice.value)), this.#draw());
      return choice;
    });
    get("bands").append(make("span", { className: "gap muted" }, "Bands shown"), ...choices);
    get("bands").hidden = false;
  }

  async #list() {
    const box = get("image-search", HTMLInputElement);
    const text = box.value;
    /** @type {{row: number, name: string, painted: boolean, bad: boolean}[]} */
    const found = await request("ask/images", { text }).catch(() => []);
    if (text !== box.value) return;
    /** @param {number} row */
    const choose = (row) => (get("images", HTMLDialogElement).close(), this.#open({ row }));
    const button = (/** @type {(typeof found)[0]} */ { row, name, painted, bad }) =>
      make(
        "button",
        { onclick: () => choose(row) },
        make("span", { className: "name" }, name),
        make("span", { className: "muted" }, bad ? "unreadable" : painted ? "painted" : ""),
      );
    fill(get("image-list"), found, () =>
      found.length ? found.map(button) : ["No image has that in its name."],
    );
  }

  /** @param {Point} [place] */
  #tellView(place) {
    const { scene, window } = this.stage;
    const [x, y] = place ?? [window[1] + window[3] / 2, window[0] + window[2] / 2];
    if (scene) request("ask/view", { row: scene.row, window, x, y }).catch(() => {});
  }

  #changed() {
    this.#draw();
    this.showSidebar();
  }

  #draw() {
    const { stage, server, spots } = this;
    // The prediction would sway whoever checks it.
    const shown = spots.length ? { guess: false, doubt: false, marks: false } : this.shown;
    stage.spot = spots[0] ?? null;
    const { saves, answered } = server.state;
    const [classes, unsaved] = [classesOf(server), server.unsaved];
    /** @param {string | null} label */
    const colour = (label) =>
      label === null ? null : (classes.find(({ name }) => name === label)?.colour ?? "#888888");
    const undone = unsaved.map((change) => change.stroke);
    stage.lines = [...this.landing.map(({ change }) => change), ...unsaved]
      .filter(
        (change) =>
          change.kind === "stroke" &&
          change.image === this.scene?.name &&
          shown.marks &&
          !undone.includes(change.id),
      )
      .map(({ label, radius, points }) => ({ colour: colour(label), radius, points }));
    stage.brush = {
      colour: colour(this.chosen()),
      radius: this.width / 2,
      points: this.points,
      isDown: this.isDown,
    };
    stage.layers = {
      image: `bands=${this.bands}&contrast=${get("contrast", HTMLInputElement).valueAsNumber / 10}`,
      ...(shown.guess && { guess: `v=${answered}` }),
      ...(shown.doubt && { doubt: `v=${answered}` }),
      ...(shown.marks && { marks: `v=${saves}` }),
    };
    stage.draw();
    get("check").ariaPressed = String(spots.length > 0);
    get("eraser").ariaPressed = String(this.isErasing);
    for (const [layer, isShown] of Object.entries(shown)) get(`show-${layer}`).ariaPressed = String(isShown);
    get("brush", HTMLInputElement).valueAsNumber =
      (100 * Math.log(this.width || 1)) / Math.log(THICKEST / THINNEST);
    write("brush-size", this.width ? `${number(this.width)} px` : "");
    get("unstroke", HTMLButtonElement).disabled = !this.strokes.length;
    const painted = classes.filter(({ amount }) => amount).length;
    let hint = "Paint only where the prediction is wrong.";
    if (spots.length)
      hint = `Press the class of the pixel in the sights. S skips it, and K stops. ${spots.length} left.`;
    else if (classes.length < 2) hint = "Name two classes or more on the left, the background among them.";
    else if (painted < 2) hint = "Paint a stroke of each class, and the prediction appears.";
    else if (stage.window[2] * stage.window[3] > 36 * 512 ** 2)
      hint = "Only the middle is predicted. Zoom in to choose where.";
    else if (shown.doubt) hint = "It is unsure where the image is magenta.";
    write("paint-hint", stage.scene ? hint : "");
  }
}
