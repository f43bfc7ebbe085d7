// What each track of the timeline holds: the periods of some threads, by time and by state.
import { NONE, spanOrigins } from "./data.js";
import { joined } from "./threads.js";

const TRACK_LIMIT = 200;

/** @typedef {import("./threads.js").Group} Group */
/** @typedef {import("./data.js").Range} Range */
/** @typedef {{group: Group, isThread: boolean, isIndented?: boolean}} Track */

/** From the bottom of a bar up. Each is also the name of a colour. */
export const LAYERS = ["running", "runnable", "disk", "sleep"];

/**
 * The busiest come first, each process above its threads.
 * @param {import("./threads.js").Threads} threads @param {boolean} showsIdle
 */
export function listTracks(threads, showsIdle) {
  if (threads.threads.length < 2) return [];
  const shown = threads.busy.slice(0, TRACK_LIMIT), rest = threads.busy.slice(TRACK_LIMIT);
  /** @type {Track[]} */
  const tracks = [];
  for (const pid of new Set(shown.map(thread => thread.pid))) {
    const process = threads.processes.find(group => group.pid === pid);
    if (process) tracks.push({ group: process, isThread: false });
    for (const group of shown.filter(thread => thread.pid === pid))
      tracks.push({ group, isThread: true, isIndented: !!process });
  }
  if (rest.length) tracks.push({ group: joined("busy", `${rest.length} more threads`, rest), isThread: false });
  if (threads.idle.length) tracks.push({ group: threads.folds[1], isThread: false });
  for (const group of showsIdle ? threads.idle.slice(0, TRACK_LIMIT) : [])
    tracks.push({ group, isThread: true, isIndented: true });
  return tracks;
}

/** A window of time, cut into bars of equal length. */
export class Bars {
  /** @param {import("./data.js").Data} data @param {Range} window @param {number} limit of the bars */
  constructor(data, window, limit) {
    this.data = data;
    this.window = window;
    this.length = Math.ceil((window[1] - window[0]) / limit / data.sliceLength) * data.sliceLength || 1;
    this.count = Math.ceil((window[1] - window[0]) / this.length);
  }

  /**
   * For each set of origins, the period of each bar's LAYERS.
   * @param {number[][]} sets @param {(cell: number) => boolean} isShown
   */
  fill(sets, isShown) {
    const { cellOrigins, cellSlices, cellPeriods, sliceLength, origins, events, isExact } = this.data;
    const { length, count, window: [first, last] } = this, spans = spanOrigins(this.data);
    const filled = sets.map(() => new Float64Array(count * LAYERS.length));
    const targets = origins.map(() => /** @type {Float64Array[]} */ ([]));
    sets.forEach((set, i) => set.forEach(origin => targets[origin].push(filled[i])));
    const layers = origins.map(({ state, event }) => LAYERS.indexOf(events[event].isOffCpu ? "sleep" : state));
    const spreads = origins.map(({ event }) => isExact && events[event].isTime);
    for (let cell = 0; cell < cellOrigins.length; cell++) {
      const origin = cellOrigins[cell], slice = cellSlices[cell] - 1, period = cellPeriods[cell];
      if (!targets[origin].length || slice === NONE || !isShown(cell)) continue;
      // A sample of a clock is spread over the time that it stands for, or narrow bars would flicker.
      const end = (slice + 1 - spans[origin]) * sliceLength, extent = spreads[origin] ? period || 1 : sliceLength;
      const stop = Math.min(end, last);
      for (let at = Math.max(end - extent, first); at < stop;) {
        const bar = Math.floor((at - first) / length), next = Math.min(first + (bar + 1) * length, stop);
        for (const values of targets[origin]) values[bar * LAYERS.length + layers[origin]] += period * (next - at) / extent;
        at = next;
      }
    }
    return filled;
  }

  /**
   * The highest bar.
   * @param {Float64Array[]} filled
   */
  peak(filled) {
    let peak = 0;
    for (const values of filled)
      for (let at = 0; at < values.length; at += LAYERS.length)
        peak = Math.max(peak, values.subarray(at, at + LAYERS.length).reduce((a, b) => a + b));
    return peak;
  }
}
