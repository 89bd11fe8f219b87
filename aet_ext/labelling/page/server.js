// The server's state, and the changes on their way to it. A change stays in the browser's storage until it is on disk.

import { toast } from "./dom.js";

/** @import {Change, State} from "./types.js" */

/** An answer that says no, as opposed to no answer. */
export class Refusal extends Error {
  /** @param {number} status @param {string} text */
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

/** @param {string} path @param {unknown} [body] */
export async function request(path, body) {
  const response = await fetch(
    path,
    body === undefined ? {} : { method: "POST", body: JSON.stringify(body) },
  );
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

/** @param {number} seconds */
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

export class Server {
  /** @type {Map<string, Change>} In case the storage is full or turned off. */
  #own = new Map();
  #sending = false;
  #last = 0;
  /** @type {"" | "gone" | "expired"} */
  lost = "";
  /** Why the first unsaved change could not be written. */
  fault = "";
  /** @type {(() => void)[]} */
  listeners = [];
  /** @type {(change: Change, saves: number | null) => void} With null if it was refused. */
  onSettled = () => {};

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.prefix = `aet ${state.id} change `;
    addEventListener("storage", () => this.#tell());
    addEventListener("beforeunload", (event) => {
      if ([...this.#own.keys()].some((id) => !stored(this.prefix + id))) event.preventDefault();
    });
  }

  start() {
    this.#tell();
    this.#follow();
    this.#flush();
  }

  /** Those of every tab, the oldest first. @returns {Change[]} */
  get unsaved() {
    const all = new Map(this.#own);
    for (const key of storedKeys().filter((each) => each.startsWith(this.prefix))) {
      const text = stored(key);
      if (text) all.set(key.slice(this.prefix.length), JSON.parse(text));
    }
    return [...all.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  /** @param {string} kind @param {Record<string, unknown>} fields @returns {Change} */
  send(kind, fields) {
    this.#last = Math.max(Date.now(), this.#last + 1);
    const change = { id: `${this.#last}-${Math.random().toString(36).slice(2)}`, kind, ...fields };
    if (!store(this.prefix + change.id, JSON.stringify(change))) this.#own.set(change.id, change);
    queueMicrotask(() => this.#tell());
    this.#flush();
    return change;
  }

  async #flush() {
    if (this.#sending) return;
    this.#sending = true;
    for (let change; (change = this.unsaved[0]);) {
      let saves = null;
      try {
        saves = this.#take(await request("change", change)).saves;
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 400)) {
          this.#failed(error);
          this.fault = error instanceof Refusal && !this.lost ? error.message : "";
          this.#tell();
          await pause(1);
          continue;
        }
        toast(error.message);
      }
      this.#own.delete(change.id);
      store(this.prefix + change.id, null);
      this.fault = this.lost = "";
      this.onSettled(change, saves);
      this.#tell();
    }
    this.#sending = false;
    this.fault = "";
    this.#tell();
  }

  async #follow() {
    for (;;) {
      // A browser has few connections to one server, and hidden tabs would hold them all.
      while (document.hidden) await pause(0.3);
      try {
        this.#take(await request(`state?seen=${this.lost ? "" : this.state.version}`));
        this.lost = "";
        if (this.unsaved.length) this.#flush();
      } catch (error) {
        this.#failed(error);
      }
      this.#tell();
      await pause(this.lost ? 1 : 0.03);
    }
  }

  /** Answers may overtake each other. @param {State} state */
  #take(state) {
    if (state.saves >= this.state.saves) this.state = state;
    return state;
  }

  /** @param {unknown} error */
  #failed(error) {
    this.lost = !(error instanceof Refusal) ? "gone" : error.status === 403 ? "expired" : "";
  }

  #tell() {
    for (const listener of this.listeners) listener();
  }
}

/** @param {string} key */
export function stored(key) {
  try {
    return localStorage.getItem(key);
  } catch {
    return null;
  }
}

/** Whether it worked. @param {string} key @param {string | null} value */
export function store(key, value) {
  try {
    if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, value);
    return true;
  } catch {
    return false;
  }
}

function storedKeys() {
  try {
    return Object.keys(localStorage);
  } catch {
    return [];
  }
}
