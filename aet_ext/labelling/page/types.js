// What the server sends, and what `main.js` asks of each way of working.

/**
 * @typedef {{estimate: number, low: number, high: number}} Count
 * @typedef {{name: string, colour: string, amount: number, count?: Count | null}} Class
 * @typedef {{text: string, done: number, total: number}} Busy
 * @typedef {{name: string, value: number, low: number, high: number, basis: string, gain: number | null}} Score
 *
 * @typedef {object} Result
 * @property {number} images
 * @property {number} [accuracy]
 * @property {number} [mean_iou]
 * @property {[number, number]} [interval]
 * @property {Record<string, Count>} [counts]
 * @property {Record<string, {pixels: number, share: number}>} [areas]
 * @property {string[]} warnings
 * @property {string[]} files
 *
 * @typedef {object} State
 * @property {string} version
 * @property {string} id
 * @property {boolean} paint
 * @property {string} title
 * @property {string} folder
 * @property {number} images
 * @property {number} saves
 * @property {Class[]} classes
 * @property {Busy | null} busy
 * @property {Score | null} score
 * @property {string[]} notes
 * @property {number} bad
 * @property {boolean} current
 * @property {{progress: (Busy & {stage: number}) | null, failure: string, result: Result | null, fresh: boolean}} finishing
 * @property {number} [fits]
 * @property {number} [suspects]
 * @property {number} [skipped]
 * @property {number} [painted]
 * @property {number} [answered]
 *
 * @typedef {{id: string, kind: string} & Record<string, any>} Change
 *
 * @typedef {object} Mode
 * @property {() => void} update Called when the state or the unsaved changes differ.
 * @property {(name: string) => void} use Called with a class's key, or a click on it.
 * @property {(name: string) => void} typed Called with a class that was named in the box.
 * @property {(event: KeyboardEvent) => boolean} key Whether it took the key.
 * @property {() => void} focus
 * @property {() => string | null} chosen
 * @property {() => {legend: string, figures: string[][]}} figures One or two lines for each class.
 * @property {[string, string][]} help
 */

export {};
