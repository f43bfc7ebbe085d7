// Old against new for each function, with the margins of `perch diff`. It follows comparison.c and
// significance.c for one run on each side, since the reader can reshape the stacks.
import { NONE } from "./data.js";

const RISK = 0.05;
const SHARE_OF_NOTE = 0.01;
const FREEDOM = 1000;
const BISECTIONS = 50;

/** @typedef {import("./sums.js").Sums} Sums */
/** @typedef {{periods: Float64Array, variances: Float64Array}} Side by function; the last is the total */
/** @typedef {{old: number, now: number, margin: number}} Change periods, or with --by-share shares */

/**
 * The t within which all but `risk` of Student's distribution lies.
 * @param {number} risk
 */
function quantile(risk) {
  let low = 0, high = Math.PI / 2;
  for (let i = 0; i < BISECTIONS; i++) {
    const angle = (low + high) / 2, square = Math.cos(angle) ** 2;
    let sum = 0;
    for (let power = 0, term = 1; power < FREEDOM; term *= square * (power + 1) / (power += 2)) sum += term;
    if (Math.sin(angle) * sum < 1 - risk) low = angle;
    else high = angle;
  }
  return Math.sqrt(FREEDOM) * Math.tan(low);
}

/**
 * Samples of one magnitude are taken together, as if their periods were equal.
 * @param {Sums} sums
 * @param {((node: number) => number) | null} keyOf the function for which a frame counts, or NONE.
 *   Without it, a sample counts only in its own function.
 * @returns {Side}
 */
function measured({ data, weights, stacks: { leaves, owns, tree } }, keyOf) {
  const total = data.functions.length;
  const [periods, variances, period, samples, lastCell] = [0, 0, 0, 0, 0].map(() => new Float64Array(total + 1));
  /** @type {Map<number, number[]>} */
  const magnitudes = new Map();
  weights.forEach((weight, cell) => {
    if (weight === NONE || leaves[cell] === NONE) return;
    const { magnitude } = data.origins[data.cellOrigins[cell]];
    if (!magnitudes.get(magnitude)?.push(cell)) magnitudes.set(magnitude, [cell]);
  });
  for (const cells of magnitudes.values()) {
    /** @type {number[]} */
    const keys = [];
    /** @param {number} key @param {number} cell */
    const add = (key, cell) => {
      if (key === NONE || lastCell[key] === cell + 1) return;
      lastCell[key] = cell + 1;
      if (!samples[key]) keys.push(key);
      period[key] += weights[cell];
      samples[key] += data.cellSamples[cell];
    };
    for (const cell of cells) {
      add(total, cell);
      if (!keyOf) add(tree.labels[owns[cell]], cell);
      else for (let node = leaves[cell]; node; node = tree.parents[node]) add(keyOf(node), cell);
    }
    const { timedPeriod } = data.origins[data.cellOrigins[cells[0]]];
    for (const key of keys) {
      periods[key] += period[key];
      variances[key] += period[key] * (timedPeriod || period[key] / samples[key]);
      period[key] = samples[key] = 0;
    }
  }
  return { periods, variances };
}

/**
 * The variance of a function's period, or of its share of `whole`.
 * @param {Side} side @param {number} fn @param {number} whole @param {boolean} ofShare
 */
function varianceOf({ periods, variances }, fn, whole, ofShare) {
  const total = periods.length - 1, one = variances[total] / (periods[total] || 1);
  const variance = Math.max(variances[fn], one ** 2), share = periods[fn] / whole;
  if (!ofShare) return variance;
  return ((1 - share) ** 2 * variance + share ** 2 * Math.max(whole * one - variances[fn], one ** 2)) /
    Math.max(whole - one, whole / 2) ** 2;
}

/**
 * The change of each function that either side has.
 * @param {Sums[]} sides old and new @param {((node: number) => number) | null} keyOf see measured()
 * @param {(fn: number) => boolean} isRow
 * @param {number} [notableCount] the rows among which the risk is divided, if not its own of note
 */
export function compare(sides, keyOf, isRow, notableCount) {
  const { functions, events, byShare } = sides[0].data, total = functions.length;
  const measures = sides.map(sums => measured(sums, keyOf)), [old, now] = measures;
  const rows = [...functions.keys()].filter(fn => (old.periods[fn] || now.periods[fn]) && isRow(fn));
  const notable = rows.filter(fn => measures.some(({ periods }) => periods[fn] > SHARE_OF_NOTE * periods[total]));
  notableCount ??= notable.length;
  const times = quantile(RISK / Math.max(notableCount, 1));
  const [oldWhole, newWhole] = events.map(({ covered }) => byShare ? covered : 1);
  const changes = new Map(rows.map(fn => [fn, /** @type {Change} */ ({
    old: old.periods[fn] / oldWhole,
    now: now.periods[fn] / newWhole,
    margin: times * Math.sqrt(varianceOf(old, fn, oldWhole, !!byShare) + varianceOf(now, fn, newWhole, !!byShare)),
  })]));
  return { changes, notableCount };
}
