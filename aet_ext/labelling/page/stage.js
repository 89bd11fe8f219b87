// Draws a scene of any size from tiles, with the layers over it, and keeps its zoom and position.

import { get, make, within } from "./dom.js";

/**
 * @typedef {{row: number, name: string, bad: string | null, height: number, width: number, top: number, bands: number, deep: boolean}} Scene
 * @typedef {[number, number]} Point In the scene's pixels, whose centres are at whole numbers.
 * @typedef {{colour: string | null, radius: number, points: Point[]}} Line With no colour, it erases.
 * @typedef {{image?: HTMLImageElement, version?: string, loading: boolean, failedAt?: number}} Tile
 */

const [SIDE, KEPT_TILES] = [512, 400];
/** @type {Record<string, number>} */
const OPACITY = { image: 1, guess: 0.38, doubt: 1, marks: 0.9 };

export class Stage {
  canvas = get("canvas", HTMLCanvasElement);
  #marks = make("canvas");
  /** @type {Map<string, Tile>} */
  #tiles = new Map();
  #isAsked = false;
  #isFitted = false;
  /** @type {Scene | null} */
  scene = null;
  /** Screen pixels to one of the scene's, and where the scene's corner lies. */
  zoom = 1;
  left = 0;
  top = 0;
  /** @type {Record<string, string>} The layers to draw, in order, each with the query that names its version. */
  layers = {};
  /** @type {Line[]} Strokes that the tiles may not have yet. */
  lines = [];
  /** @type {(Line & {isDown: boolean}) | null} */
  brush = null;
  /** @type {Point | null} A pixel to point at, in place of the brush. */
  spot = null;
  onMoved = () => {};
  /** @type {(layer: string, version: string) => void} Called when a layer is drawn whole in that version. */
  onDrawn = () => {};

  constructor() {
    new ResizeObserver(() => {
      const wasWhole = this.#isFitted;
      for (const each of [this.canvas, this.#marks]) {
        each.width = Math.max(1, Math.round(this.canvas.clientWidth * devicePixelRatio));
        each.height = Math.max(1, Math.round(this.canvas.clientHeight * devicePixelRatio));
      }
      if (wasWhole) this.fit();
      else this.pan(0, 0);
      this.#paint();
    }).observe(this.canvas);
  }

  get #fitting() {
    const { scene, canvas } = this;
    return scene ? Math.min(canvas.clientWidth / scene.width, canvas.clientHeight / scene.height) : 1;
  }

  /** The top, left, height and width of what is in view. */
  get window() {
    const [left, top] = this.pointAt(0, 0).map((each) => Math.max(0, Math.floor(each + 0.5)));
    const [right, bottom] = this.pointAt(this.canvas.clientWidth, this.canvas.clientHeight);
    const [width, height] = [this.scene?.width ?? 0, this.scene?.height ?? 0];
    return [
      top,
      left,
      Math.min(height, Math.ceil(bottom + 0.5)) - top,
      Math.min(width, Math.ceil(right + 0.5)) - left,
    ].map((each) => Math.max(0, each));
  }

  /** @param {number} x @param {number} y @returns {Point} */
  pointAt(x, y) {
    return [(x - this.left) / this.zoom - 0.5, (y - this.top) / this.zoom - 0.5];
  }

  fit() {
    if (this.scene) this.centre([(this.scene.width - 1) / 2, (this.scene.height - 1) / 2], this.#fitting);
    this.#isFitted = true;
  }

  /** @param {Point} point @param {number} zoom */
  centre([x, y], zoom) {
    this.zoom = zoom;
    this.left = this.canvas.clientWidth / 2 - (x + 0.5) * zoom;
    this.top = this.canvas.clientHeight / 2 - (y + 0.5) * zoom;
    this.pan(0, 0);
  }

  /** About a place on the screen. @param {number} factor @param {number} x @param {number} y */
  magnify(factor, x, y) {
    const zoom = within(this.zoom * factor, Math.min(1, this.#fitting / 2), Math.max(40, this.#fitting));
    const grown = zoom / this.zoom;
    this.zoom = zoom;
    this.pan((x - this.left) * (1 - grown), (y - this.top) * (1 - grown));
  }

  /** The scene always reaches the middle, so that it cannot be lost. @param {number} x @param {number} y */
  pan(x, y) {
    if (!this.scene) return;
    this.#isFitted = false;
    const [across, down] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    this.left = within(this.left + x, across - this.scene.width * this.zoom, across);
    this.top = within(this.top + y, down - this.scene.height * this.zoom, down);
    this.onMoved();
    this.draw();
  }

  draw() {
    if (this.#isAsked) return;
    this.#isAsked = true;
    requestAnimationFrame(() => {
      this.#isAsked = false;
      this.#paint();
    });
  }

  #paint() {
    const [main, marks] = [this.canvas, this.#marks].map((canvas) => {
      const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
      context.reset();
      return context;
    });
    if (!this.scene) return;
    for (const [layer, version] of Object.entries(this.layers)) {
      main.globalAlpha = OPACITY[layer];
      const isWhole = this.#layer(layer === "marks" ? marks : main, layer, version);
      if (isWhole) this.onDrawn(layer, version);
    }
    this.#inScene(marks);
    for (const line of [...this.lines, ...(this.brush?.isDown ? [this.brush] : [])]) {
      Object.assign(marks, {
        lineCap: "round",
        lineJoin: "round",
        lineWidth: 2 * line.radius,
        strokeStyle: line.colour ?? "#000",
      });
      marks.globalCompositeOperation = line.colour ? "source-over" : "destination-out";
      marks.beginPath();
      marks.moveTo(line.points[0][0] + 0.01, line.points[0][1]);
      for (const point of line.points) marks.lineTo(...point);
      marks.stroke();
    }
    main.globalAlpha = OPACITY.marks;
    main.drawImage(this.#marks, 0, 0);
    const point = this.spot ?? this.brush?.points.at(-1);
    if (!this.brush || !point) return;
    main.globalAlpha = 1;
    this.#inScene(main);
    main.beginPath();
    if (!this.spot) main.arc(...point, this.brush.radius, 0, 2 * Math.PI);
    for (let turn = 0; this.spot && turn < 4; turn++) {
      const [x, y] = [Math.cos((turn * Math.PI) / 2), Math.sin((turn * Math.PI) / 2)].map(
        (each) => each / this.zoom,
      );
      main.moveTo(point[0] + 7 * x, point[1] + 7 * y);
      main.lineTo(point[0] + 30 * x, point[1] + 30 * y);
    }
    for (const [colour, width] of [
      ["#000", 4],
      ["#fff", 3],
      [(!this.spot && this.brush.colour) || "#fff", 1.5],
    ]) {
      Object.assign(main, { strokeStyle: colour, lineWidth: Number(width) / this.zoom }).stroke();
    }
  }

  /** @param {CanvasRenderingContext2D} context */
  #inScene(context) {
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(this.zoom, 0, 0, this.zoom, this.left + this.zoom / 2, this.top + this.zoom / 2);
  }

  /** Whether every tile is up to date. A coarser one stands in for one that is missing.
   * @param {CanvasRenderingContext2D} context @param {string} layer @param {string} version */
  #layer(context, layer, version) {
    const scene = /** @type {Scene} */ (this.scene);
    const level = within(Math.floor(-Math.log2(this.zoom)), 0, Math.min(9, scene.top));
    const [[top, left, height, width], side] = [this.window, SIDE << level];
    const place = (/** @type {number} */ at, /** @type {number} */ y, /** @type {number} */ x) =>
      `layer=${layer}&row=${scene.row}&level=${at}&y=${y}&x=${x}`;
    context.imageSmoothingEnabled = this.zoom < (layer === "image" ? 3 : 1);
    let isWhole = true;
    for (let y = Math.floor(top / side); y * side < top + height; y++) {
      for (let x = Math.floor(left / side); x * side < left + width; x++) {
        isWhole = this.#tile(place(level, y, x), version).version === version && isWhole;
        const [across, down] = [
          Math.min(side, scene.width - x * side),
          Math.min(side, scene.height - y * side),
        ];
        // On whole pixels of the screen, or the seams would show.
        const [x0, x1] = [0, across].map((each) =>
          Math.round((this.left + (x * side + each) * this.zoom) * devicePixelRatio),
        );
        const [y0, y1] = [0, down].map((each) =>
          Math.round((this.top + (y * side + each) * this.zoom) * devicePixelRatio),
        );
        for (let up = 0; level + up <= scene.top; up++) {
          const image = this.#tiles.get(place(level + up, y >> up, x >> up))?.image;
          if (!image) continue;
          const [from, step] = [
            (/** @type {number} */ at) => ((at % (1 << up)) * SIDE) >> up,
            1 << (level + up),
          ];
          context.drawImage(image, from(x), from(y), across / step, down / step, x0, y0, x1 - x0, y1 - y0);
          break;
        }
      }
    }
    return isWhole;
  }

  /** It keeps its old picture until the new one has come. @param {string} place @param {string} version */
  #tile(place, version) {
    const tile = this.#tiles.get(place) ?? { loading: false };
    this.#tiles.delete(place);
    this.#tiles.set(place, tile);
    if (this.#tiles.size > KEPT_TILES) this.#tiles.delete([...this.#tiles.keys()][0]);
    if (
      tile.version !== version &&
      !tile.loading &&
      performance.now() - (tile.failedAt ?? -Infinity) > 1000
    ) {
      tile.loading = true;
      const image = make("img", { src: `show/tile?${place}&${version}` });
      image.onload = () => (Object.assign(tile, { image, version, loading: false }), this.draw());
      image.onerror = () => Object.assign(tile, { loading: false, failedAt: performance.now() });
    }
    return tile;
  }
}
