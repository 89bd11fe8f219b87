// Starts the page, shows whether all is saved, and hands out the keys.

import { get, make, number, some, write } from "./dom.js";
import { startFinishing } from "./finish.js";
import { Labelling } from "./labelling.js";
import { Painting } from "./painting.js";
import { request, Server } from "./server.js";
import { classesOf, placeOf, startSidebar } from "./sidebar.js";

/** @import {Mode} from "./types.js" */

const server = new Server(await request("state"));
const redraw = () => showSidebar();
/** @type {Mode} */
const mode = server.state.paint ? new Painting(server, redraw) : new Labelling(server);
const showSidebar = startSidebar(server, mode);
server.listeners.push(() => mode.update(), showSidebar, showHeader, startFinishing(server));
server.start();
(classesOf(server).length ? mode : get("class-name")).focus();

function showHeader() {
  const { title, images, classes, busy, painted, finishing } = server.state;
  const name =
    title
      .replace(/[/\\]+$/, "")
      .split(/[/\\]/)
      .at(-1) || title;
  const done = painted ?? classes.reduce((sum, each) => sum + each.amount, 0);
  document.title = `${name} · aet label`;
  write("title", name);
  get("title").title = title;
  write(
    "amount",
    `${number(done)} of ${some(images, "image")} ${painted === undefined ? "labelled" : "painted"}`,
  );

  const shown = server.lost
    ? null
    : finishing.progress
      ? { ...finishing.progress, text: "Fitting the full model" }
      : busy;
  const bar = get("busy-bar", HTMLProgressElement);
  write(
    "busy-text",
    !shown
      ? ""
      : shown.total
        ? `${shown.text}: ${number(shown.done)} of ${number(shown.total)}`
        : `${shown.text}…`,
  );
  Object.assign(bar, { hidden: !shown?.total, max: shown?.total || 1, value: shown?.done ?? 0 });

  const waiting = server.unsaved.length;
  const isStuck = Boolean(server.lost || server.fault);
  write("saved", !waiting ? "✓ Saved" : isStuck ? `${number(waiting)} not saved` : "Saving…");
  get("saved").classList.toggle("unsaved", isStuck && waiting > 0);
  const kept = waiting
    ? `This browser keeps ${some(waiting, "unsaved change")}`
    : "Everything so far is saved";
  const trouble = {
    gone: `The server does not answer. ${kept}. Run the same command again, and open the link that it prints.`,
    expired: `The server has been started again. ${kept}. Open the new link that it printed.`,
    "": server.fault && `Cannot save for now: ${server.fault}. ${kept}, and goes on trying.`,
  }[server.lost];
  write("trouble", trouble);
  get("trouble").hidden = !trouble;
}

const help = get("help", HTMLDialogElement);
const keys = [
  ...mode.help,
  ["C", "Name a new class, or find one by its name"],
  ["F", "Finish"],
  ["Tab", "Reach every other control"],
];
get("help-keys").append(...keys.flatMap(([key, action]) => [make("dt", {}, key), make("dd", {}, action)]));
get("help-open").onclick = () => help.showModal();

// After the mouse has worked a control, Enter, Space and the arrows belong to the images again.
let isByMouse = false;
addEventListener("pointerdown", () => (isByMouse = true));
for (const [kind, controls] of Object.entries({ click: "button", change: "select, [type=range]" })) {
  const giveBack = (/** @type {Event} */ { target }) => {
    if (!isByMouse || !(target instanceof Element && target.closest(controls))) return;
    if (!document.querySelector("dialog[open]")) mode.focus();
  };
  addEventListener(kind, giveBack);
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", () => document.activeElement !== get("class-name") && mode.focus());
}

addEventListener("keydown", (event) => {
  const { target, key } = event;
  isByMouse = false;
  if (document.querySelector("dialog[open]:not(#large)") || event.altKey) return;
  if (target instanceof HTMLInputElement && target.type !== "range") {
    if (key === "Escape") mode.focus();
    return;
  }
  const isControl = target instanceof Element && target.matches("button, select, input, a");
  if (isControl && /^(Enter| |Arrow.*|Home|End)$/.test(key)) return;
  if (isControl && key === "Escape") return mode.focus();
  const isPlain = !event.ctrlKey && !event.metaKey;
  const chosen = classesOf(server)[placeOf(event)];
  if (isPlain && chosen) {
    if (!event.repeat) mode.use(chosen.name);
  } else if (isPlain && key === "?") help.showModal();
  else if (isPlain && key.toLowerCase() === "f") get("finish-open").click();
  else if (isPlain && key.toLowerCase() === "c") {
    get("large", HTMLDialogElement).close();
    get("class-name").focus();
  } else if (!mode.key(event)) return;
  event.preventDefault();
});
