// What a view chooses of a profile: its event, threads, time and shape, and their sums.
import { NONE, isOfEvent } from "./data.js";
import { label, resolve } from "./names.js";
import { byFunction, folded, reshaped } from "./reshape.js";
import { Sums, cellWeights } from "./sums.js";
import { Threads } from "./threads.js";
import { recordedStacks } from "./tree.js";

/** @typedef {import("./data.js").Range} Range */

/** The keys of a view that change the sums. A chart is of one thread. */
export const SELECTION = ["event", "thread", "state", "time", "range", "native", "shape", "chart", "window"];

/** The steps of reshaping, as a link and as the page calls them. */
export const STEPS = {
  focus: "Focus on", drop: "Drop", merge: "Merge", recursion: "Collapse recursion of", library: "Collapse",
};

export class Selection {
  /** @param {import("./data.js").Data} data @param {import("./view.js").View} view */
  constructor(data, view) {
    this.data = data;
    this.view = view;
    this.recorded = recordedStacks(data);
    this.whole = this.stacks = byFunction(data, this.recorded);
    this.hasRuntime = data.functions.some(({ isRuntime }) => isRuntime);
    this.hasTime = data.sliceCount > 1;
    /** @type {{text: string, fn: number}[]} for each of the view's `shape` */
    this.steps = [];
    this.threads = new Threads(data, this.event());
    this.thread = this.threads.all;
    /** @type {number[]} those of the chosen threads and states */
    this.origins = [];
    /** @type {Sums[]} one, or in a comparison old and new */
    this.sides = [];
  }

  /** Those that are drawn. */
  get sums() {
    return this.sides[this.data.oldScale ? this.event() : 0];
  }

  event() {
    const { events } = this.data, text = this.view.get("event");
    const event = /^\d+$/.test(text) ? Number(text) : events.findIndex(({ name, samples }) => samples && name === text);
    return events[event]?.samples ? event : this.data.event;
  }

  state() {
    return this.data.events[this.event()].isWall && !this.data.oldScale ? this.view.get("state") : "";
  }

  /** @param {number[]} ends @returns {Range | null} */
  checked([start, end]) {
    const { sliceLength, sliceCount } = this.data, last = Math.min(Math.ceil(end / sliceLength), sliceCount);
    const first = Math.floor(start / sliceLength);
    return this.hasTime && first < last ? [first * sliceLength, last * sliceLength] : null;
  }

  /** Links of the first release count bars. */
  range() {
    const [first, last] = this.view.numbers("range"), { barLength } = this.data;
    return this.checked(this.view.numbers("time")) ?? this.checked([first * barLength, (last + 1) * barLength]);
  }

  /** What the timeline shows. @returns {Range} */
  window() {
    return this.checked(this.view.numbers("window")) ?? [0, this.data.sliceCount * this.data.sliceLength];
  }

  isChart() {
    return this.hasTime && !!this.view.get("chart");
  }

  showsNative() {
    return this.view.get("native") ? this.view.get("native") === "1" : !this.data.folds;
  }

  reshape() {
    const { data } = this;
    this.stacks = this.hasRuntime && !this.showsNative() ? folded(data, this.whole) : this.whole;
    this.steps = this.view.list("shape").map(shape => {
      const [, step = "", name = shape] = /^(\w+):(.*)$/s.exec(shape) ?? [];
      if (!Object.hasOwn(STEPS, step)) return { text: shape, fn: NONE };
      const fn = step === "library" ? data.functions.findIndex(({ module }) => module === name) : resolve(data, name);
      if (fn !== NONE) this.stacks = reshaped(data, this.stacks, step, fn);
      const shown = fn === NONE || step === "library" ? name : label(data, fn);
      return { text: `${STEPS[/** @type {keyof STEPS} */ (step)]} ${shown}`, fn };
    });
  }

  update() {
    const { data, view } = this, event = this.event(), state = this.state();
    if (view.isStale("shape", "native", "shape")) this.reshape();
    if (view.isStale("threads", "event") && this.sides.length) this.threads = new Threads(data, event);
    if (!view.isStale("sums", ...SELECTION)) return;
    this.thread = this.threads.find(data.oldScale ? "" : view.get("thread"));
    if (this.isChart()) {
      const origins = new Set(this.thread.origins);
      this.thread = this.threads.threads.find(thread => origins.has(thread.origins[0])) ?? this.thread;
    }
    this.origins = this.thread.origins.filter(i => !state || state === data.origins[i].state ||
      (state === "waiting" && data.origins[i].state !== "running"));
    const chosen = new Set(this.origins), range = this.range() ?? (this.isChart() ? this.window() : null);
    const sides = data.oldScale ? [0, 1].map(side => data.origins.map(origin => isOfEvent(origin, side))) :
      [data.origins.map((_, i) => chosen.has(i))];
    this.sides = sides.map(origins => new Sums(data, this.stacks, cellWeights(data, origins, range)));
  }
}
