// The dialog that fits the full model, and shows what came of it.

import { capital, fill, get, make, number, percent, some, write } from "./dom.js";
import { Refusal, request } from "./server.js";

/** @import {Server} from "./server.js" */
/** @import {Result, State} from "./types.js" */

/** @param {Server} server */
export function startFinishing(server) {
  const dialog = get("finish", HTMLDialogElement);
  const start = get("finish-start", HTMLButtonElement);
  let [refusal, wasRunning] = ["", false];

  function show() {
    const { state } = server;
    const { progress, failure, result, fresh } = state.finishing;
    if (wasRunning !== Boolean(progress) && !document.querySelector("dialog[open]")) dialog.showModal();
    wasRunning = Boolean(progress);
    const marked = state.classes.filter((each) => each.amount).length;
    const marks = state.paint ? "strokes" : "labels";
    write("finish-title", progress ? "Fitting the full model" : result ? "Results" : "Finish");
    write("finish-start", result ? "Fit again" : "Fit the full model");
    get("finish-stop").hidden = !progress;
    start.hidden = Boolean(progress) || (fresh && Boolean(result));
    start.disabled = marked < 2 || server.unsaved.length > 0;
    fill(get("finish-body"), [state.finishing, refusal, marked < 2], () => {
      if (progress) {
        const stages = ["Train", `Predict ${some(state.images, "image")}`, "Write the report"];
        const count = progress.total
          ? `${capital(`${progress.text} `)}${number(progress.done)} of ${number(progress.total)}`
          : "Working";
        return [
          make(
            "ol",
            {},
            ...stages.map((stage, at) =>
              make("li", { ariaCurrent: at === progress.stage ? "step" : null }, stage),
            ),
          ),
          make("progress", progress.total ? { max: progress.total, value: progress.done } : {}),
          make("p", { className: "muted" }, `${count}. Any new ${marks} are saved once this ends.`),
        ];
      }
      const faults = [refusal, failure]
        .filter(Boolean)
        .map((text) => make("p", { className: "note" }, capital(text)));
      if (result) return [...faults, ...results(result, state)];
      return [
        make(
          "p",
          {},
          `This fits the full model on your ${marks}, predicts every image, and writes a report. It may take some minutes. You can add more ${marks} afterwards, and finish again.`,
        ),
        ...(marked < 2
          ? [make("p", { className: "note" }, `It needs ${marks} of at least two classes.`)]
          : []),
        ...faults,
      ];
    });
  }

  /** @param {string} action */
  const asking = (action) => async () => {
    refusal = "";
    await request(action, {}).catch(
      (error) => (refusal = error instanceof Refusal ? error.message : "The server does not answer."),
    );
    show();
  };
  start.onclick = asking("finish");
  get("finish-stop").onclick = asking("stop");
  get("finish-open").onclick = () => dialog.showModal();
  return show;
}

/** @param {Result} result @param {State} state */
function results(result, state) {
  const score = result.accuracy ?? result.mean_iou;
  /** @param {"th" | "td"} tag @param {string[]} cells */
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const rows = result.areas
    ? Object.entries(result.areas).map(([name, area]) => [
        name,
        number(area.pixels),
        `${(100 * area.share).toFixed(1)}%`,
      ])
    : Object.entries(result.counts ?? {}).map(([name, count]) => [
        name,
        number(count.estimate),
        `${number(count.low)} to ${number(count.high)}`,
      ]);
  const links = result.files.map((file) =>
    file === "report.html"
      ? make("a", { href: `result/${file}`, target: "_blank" }, "Open the report")
      : make("a", { href: `result/${file}`, download: file }, file),
  );
  const headline =
    score === undefined || !result.interval
      ? []
      : [
          make(
            "p",
            {},
            `The estimated ${state.paint ? "mean IoU" : "accuracy"} is `,
            make("strong", {}, percent(score)),
            `, with a 90% interval of ${result.interval.map(percent).join(" to ")}.`,
          ),
        ];
  return [
    ...headline,
    ...(state.paint && headline.length
      ? [
          make(
            "p",
            { className: "muted" },
            "That is on held-out marks. If they are mostly corrections, whole images score higher.",
          ),
        ]
      : []),
    make(
      "table",
      {},
      row("th", result.areas ? ["Class", "Pixels", "Share"] : ["Class", "Images", "90% interval"]),
      ...rows.map((cells) => row("td", cells)),
    ),
    make("p", { className: "links" }, ...links),
    make(
      "p",
      { className: "muted" },
      "The run and the predictions are in ",
      make("code", {}, state.folder),
      ".",
    ),
    ...(state.finishing.fresh
      ? []
      : [
          make(
            "p",
            { className: "muted" },
            "These results know nothing of later changes. Fitting again keeps them in earlier/.",
          ),
        ]),
    ...result.warnings.map((warning) => make("p", { className: "note" }, capital(warning))),
  ];
}
