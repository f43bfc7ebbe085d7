// The boxes of a flame chart: one thread's stacks in the order of time.
import { Boxes, newBox } from "./boxes.js";
import { NONE, spanOrigins } from "./data.js";
import { moment } from "./format.js";

/** @typedef {import("./boxes.js").Box} Box */
/** @typedef {{cell: number, start: number, end: number}} Stretch */

// Samples whose distance is at most so many times their length are drawn without a gap.
const GAP_LIMIT = 1;
// With --wall, a thread's time has no gaps. Those up to so many nanoseconds hold what is summed and written later.
const WALL_GAP_LIMIT = 10e6;

/**
 * A sample is drawn over the time since the one before, as far as it stands for that time.
 * @param {import("./data.js").Data} data @param {number[]} cells by time @returns {Stretch[]}
 */
function exactStretches(data, cells) {
  const { cellSlices, cellPeriods, cellOrigins, sliceLength, origins, events } = data, spans = spanOrigins(data);
  const ends = cells.map(cell => (cellSlices[cell] - spans[cellOrigins[cell]]) * sliceLength);
  const gaps = Float64Array.from(ends, (end, i) => end - (ends[i - 1] ?? end)).filter(Boolean).sort();
  const usualGap = gaps[gaps.length >> 1] ?? sliceLength, stretches = [];
  for (let first = 0, next = 0; first < cells.length; first = next) {
    let period = 0;
    for (; ends[next] === ends[first]; next++) period += cellPeriods[cells[next]];
    const { isTime, isWall } = events[origins[cellOrigins[cells[first]]].event], length = isTime ? period : usualGap;
    const end = ends[first], before = ends[first - 1] ?? -Infinity;
    let start = end - before - length <= Math.max(GAP_LIMIT * length, isWall * WALL_GAP_LIMIT) ? before : end - length;
    const scale = (end - start) / (period || 1);
    for (const cell of cells.slice(first, next))
      stretches.push({ cell, start, end: start += scale * cellPeriods[cell] });
  }
  return stretches;
}

/**
 * The order within a slice is not known, so its stacks share it.
 * @param {import("./data.js").Data} data @param {number[]} cells by time @returns {Stretch[]}
 */
function slicedStretches({ cellSlices, cellPeriods, sliceLength }, cells) {
  const periods = new Map();
  for (const cell of cells) periods.set(cellSlices[cell], (periods.get(cellSlices[cell]) ?? 0) + cellPeriods[cell]);
  let end = 0;
  return cells.map(cell => {
    const start = Math.max(end, (cellSlices[cell] - 1) * sliceLength);
    return { cell, start, end: end = start + sliceLength * cellPeriods[cell] / (periods.get(cellSlices[cell]) || 1) };
  });
}

/** A box's `nodes` are its node, and the first and the end of its stretches. */
export class Chart extends Boxes {
  /**
   * @param {import("./sums.js").Sums} sums of one thread
   * @param {import("./data.js").Range} range
   * @param {string} date see moment()
   */
  constructor(sums, range, date) {
    super(sums, false);
    this.title = `from ${range.map(end => moment(end, (range[1] - range[0]) / 10, date)).join(" to ")}`;
    const { data, weights, stacks: { leaves } } = sums, { cellSlices, cellOrigins, origins } = data;
    /** @param {number} cell */
    const isShown = cell => weights[cell] > 0 && leaves[cell] !== NONE;
    const timed = [...weights.keys()].filter(cell => cellSlices[cell]), one = origins[cellOrigins[timed.find(isShown) ?? NONE]];
    // What is hidden of a thread's elapsed time keeps its place, so that no neighbour grows over it.
    const isKept = origins.map(({ tid, event }) =>
      data.isExact && data.events[event].isWall && tid === one?.tid && event === one.event);
    const cells = timed.filter(cell => isKept[cellOrigins[cell]] || isShown(cell));
    cells.sort((a, b) => cellSlices[a] - cellSlices[b] || leaves[a] - leaves[b]);
    this.stretches = (data.isExact ? exactStretches : slicedStretches)(data, cells).filter(({ cell }) => isShown(cell));
    for (const stretch of this.stretches) {
      stretch.start = Math.min(Math.max(stretch.start, range[0]), range[1]);
      stretch.end = Math.min(Math.max(stretch.end, range[0]), range[1]);
    }
    Object.assign(this.root, { left: range[0], size: range[1] - range[0], nodes: [0, 0, this.stretches.length] });
  }

  /** @param {Box} box */
  children(box) {
    if (box.children) return box.children;
    const { weights, data, stacks: { leaves, tree: { parents, labels, ends } } } = this.sums;
    const [node, first, last] = box.nodes;
    /** @type {Box | undefined} */
    let open;
    box.children = [];
    for (let i = first; i < last; i++) {
      const { cell, start, end } = this.stretches[i];
      let callee = leaves[cell];
      if (callee === node) {
        open = undefined;
        continue;
      }
      if (!open || callee < open.nodes[0] || callee >= ends[open.nodes[0]] || start > open.left + open.size + 1) {
        while (parents[callee] !== node) callee = parents[callee];
        box.children.push(open = newBox(box, labels[callee], [callee, i, i]));
        open.left = start;
      }
      open.nodes[2] = i + 1;
      open.size = end - open.left;
      open.period += weights[cell];
      open.samples += data.cellSamples[cell];
    }
    return box.children;
  }

  /**
   * In the order of time.
   * @param {(fn: number) => boolean} isWanted
   */
  places(isWanted, limit = Infinity) {
    const found = [], waiting = [this.root];
    for (let box; found.length < limit && (box = waiting.pop());) {
      if (box.parent && isWanted(box.fn)) found.push(box);
      else for (const child of [...this.children(box)].reverse()) waiting.push(child);
    }
    return found;
  }
}
