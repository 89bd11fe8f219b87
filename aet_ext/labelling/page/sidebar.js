// The classes, and how well it has learned them.

import { capital, fill, get, make, percent, tinted, write } from "./dom.js";

/** @import {Server} from "./server.js" */
/** @import {Class, Mode, Score} from "./types.js" */

/** 1 to 9 and 0, and then those with Shift. @param {number} place */
export const keyOf = (place) => (place < 20 ? `${place < 10 ? "" : "⇧"}${(place + 1) % 10}` : "");

/** By the key's place, so that it holds on any layout. @param {KeyboardEvent} event */
export function placeOf(event) {
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code);
  if (!digit || (event.code.startsWith("Numpad") && !/\d/.test(event.key))) return -1;
  return ((Number(digit[1]) + 9) % 10) + (event.shiftKey ? 10 : 0);
}

/** With those that are not saved yet, so that their keys work at once. @param {Server} server @returns {Class[]} */
export function classesOf(server) {
  const classes = [...server.state.classes];
  for (const { kind, name } of server.unsaved) {
    if (kind === "add" && !classes.some((each) => each.name === name))
      classes.push({ name, colour: "#888888", amount: 0 });
  }
  return classes;
}

/** @param {Class[]} classes @param {number} place */
export const swatch = (classes, place) =>
  tinted(make("span", { className: "swatch" }, keyOf(place)), classes[place].colour);

/** @param {Server} server @param {Mode} mode */
export function startSidebar(server, mode) {
  const box = get("class-name", HTMLInputElement);
  get("new-class").onsubmit = (event) => {
    event.preventDefault();
    const typed = box.value.trim().normalize();
    box.value = "";
    if (!typed) return mode.focus();
    const known = classesOf(server).find((each) => each.name === typed);
    if (!known) server.send("add", { name: typed });
    mode.typed(typed);
  };

  return () => {
    const classes = classesOf(server);
    const { legend, figures } = mode.figures();
    write("class-legend", classes.length ? legend : "");
    fill(
      get("class-names"),
      classes.map(({ name }) => name),
      () => classes.map(({ name }) => new Option(name)),
    );
    const rows = classes.map(({ name, colour }) => [name, colour]);
    // Figures change often, and a button that is replaced under the pointer loses its click.
    fill(get("classes"), rows, () =>
      classes.map(({ name }, place) =>
        make(
          "li",
          {},
          make(
            "button",
            { className: "use", title: name, onclick: () => mode.use(name) },
            swatch(classes, place),
            make("span", { className: "name" }, name),
            make("span", { className: "figures" }, make("b"), make("small")),
          ),
          make(
            "button",
            {
              className: "more",
              ariaLabel: `Rename or merge ${name}`,
              title: "Rename or merge",
              onclick: () => edit(server, name),
            },
            "⋯",
          ),
        ),
      ),
    );
    [...get("classes").children].forEach((row, place) => {
      row.classList.toggle("chosen", classes[place].name === mode.chosen());
      row.querySelectorAll(".figures > *").forEach((line, at) => {
        const text = figures[place]?.[at] ?? "";
        if (line.textContent !== text) line.textContent = text;
      });
    });
    showScore(server.state.score, server.state.paint);
    const { notes } = server.state;
    fill(get("notes"), notes, () => notes.map((note) => make("p", { className: "note" }, note)));
  };
}

/** @param {Score | null} score @param {boolean} paint */
function showScore(score, paint) {
  const marks = paint ? "strokes" : "labels";
  write("score-name", score?.name ?? "Estimated accuracy");
  get("score").hidden = get("score-bar").hidden = !score;
  if (!score) {
    write("advice", "");
    return write("basis", `This appears once there are enough ${marks} to test on, in two classes or more.`);
  }
  write("score-value", percent(score.value));
  write("score-interval", `${percent(score.low)} to ${percent(score.high)}`);
  Object.assign(get("score-range").style, {
    left: `${100 * score.low}%`,
    width: `${100 * (score.high - score.low)}%`,
  });
  get("score-mark").style.left = `${100 * score.value}%`;
  const points = Math.round(100 * (score.gain ?? 0));
  let advice = `More ${marks} still help: twice as many may add ${points} point${points === 1 ? "" : "s"}.`;
  if (score.gain === null) advice = `It is too early to tell how much more ${marks} will help.`;
  else if (!points && score.high - score.low > 0.1)
    advice = `More ${paint ? "random spots" : marks} would narrow the interval.`;
  else if (!points) advice = `More ${marks} now add little. You can finish.`;
  write("advice", advice);
  write("basis", `${capital(score.basis)}. The interval is a 90% one.`);
}

/** @param {Server} server @param {string} name */
function edit(server, name) {
  const dialog = get("edit", HTMLDialogElement);
  const [box, into] = [get("new-name", HTMLInputElement), get("merge-into", HTMLSelectElement)];
  const classes = classesOf(server);
  /** @param {string} kind @param {() => Record<string, unknown>} fields */
  const sending = (kind, fields) => (/** @type {Event} */ event) => {
    event.preventDefault();
    server.send(kind, { name, ...fields() });
    dialog.close();
  };
  write("edit-title", name);
  box.value = name;
  const others = classes.filter((each) => each.name !== name).map((each) => new Option(each.name, each.name));
  into.replaceChildren(new Option("Choose a class", ""), ...others);
  get("rename").onsubmit = sending("rename", () => ({ to: box.value }));
  get("merge").onsubmit = sending("merge", () => ({ into: into.value }));
  get("remove").onclick = sending("merge", () => ({ into: null }));
  get("remove").hidden = classes.some((each) => each.name === name && each.amount > 0);
  dialog.showModal();
  box.select();
}
