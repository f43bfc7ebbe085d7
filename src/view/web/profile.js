// The profile and its sums. Nothing here touches the page.

/**
 * What flame_page.c writes. Node 0 is the root, and each node is followed by its callees.
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} quality
 * @property {string} start of the first slice, in nanoseconds: too large for a number
 * @property {number} sliceLength
 * @property {number} sliceCount
 * @property {{name: string, isTime: number, isWall: number, samples: number,
 *   covered: number}[]} events
 * @property {number} isDated whether times count from 1970, as a fleet's do
 * @property {number} event the one to show first
 * @property {number} oldScale not 0 in a comparison, whose event 0 is old and 1 is new
 * @property {string[]} changeColours from half or less to double or more
 * @property {{name: string, colours: string[]}[]} kinds
 * @property {{name: string, module: string, kind: number, shade: number}[]} functions by name
 * @property {Origin[]} origins
 * @property {number[]} nodeReturns how many calls return before each node
 * @property {number[]} nodeFunctions
 * @property {number[]} cellSteps from the node of the cell before to that of each cell
 * @property {number[]} cellOrigins
 * @property {number[]} cellOwns the calls from the function whose self time it is to the leaf
 * @property {number[]} cellSlices from 1, or 0 for an unknown time
 * @property {number[]} cellSamples
 * @property {number[]} cellPeriods
 */

/**
 * @typedef {object} Origin
 * @property {string} comm
 * @property {number} event
 * @property {number} part the event that stands for its kind of core alone, or NONE
 * @property {number} tid
 * @property {string} state
 * @property {number} timedPeriod see noise_timed_period()
 */

/** @typedef {[number, number]} Slices the first and the last, from 0 */

/** @typedef {{period: number, samples: number}} Weight */

/**
 * A box of the graph: some stacks that start alike, or if it is inverted that end alike.
 * @typedef {object} Box
 * @property {number} fn its function, or NONE for the root
 * @property {Box | null} parent
 * @property {number} depth
 * @property {number} left the period of all that lies to its left
 * @property {number} period
 * @property {number} samples
 * @property {Weight} other in a comparison, that of the side that is not drawn
 * @property {number} variance in a comparison, that of the difference between the sides
 * @property {number[]} nodes its node; if inverted, pairs of each stack's node here and its leaf
 * @property {Box[]} [children] made when they are first needed
 */

const NONE = -1;

/** @param {string} base64 @returns {Promise<Data>} */
function unpack(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  // @ts-ignore: TypeScript 4 does not know DecompressionStream.
  const inflater = new DecompressionStream("deflate");
  return new Response(new Response(bytes).body?.pipeThrough(inflater)).json();
}

/** The tree of all stacks. */
class Profile {
  /** @param {Data} data */
  constructor(data) {
    const count = data.nodeReturns.length;
    this.data = data;
    this.functions = Int32Array.from(data.nodeFunctions);
    this.functions[0] = NONE;
    this.parents = new Int32Array(count);
    // For Sums. New ones at each zoom would make the browser stop to collect garbage.
    this.callers = new Float64Array(data.functions.length);
    this.callees = new Float64Array(data.functions.length);
    this.counted = new Int32Array(data.functions.length);
    /** The first node that each one did not call. */
    this.ends = new Int32Array(count).fill(count);
    for (let node = 1; node < count; node++) {
      let parent = node - 1;
      for (let returns = data.nodeReturns[node]; returns; returns--) {
        this.ends[parent] = node;
        parent = this.parents[parent];
      }
      this.parents[node] = parent;
    }
  }

  /** @param {number} fn */
  kind(fn) {
    return this.data.kinds[this.data.functions[fn].kind].name;
  }

  /** @param {number} fn */
  colour(fn) {
    const { kind, shade } = this.data.functions[fn];
    return this.data.kinds[kind].colours[shade];
  }

  /** @param {number} fn */
  nodesOf(fn) {
    const nodes = [];
    for (let node = 0; (node = this.functions.indexOf(fn, node + 1)) > 0;) nodes.push(node);
    return nodes;
  }

  /** The period of each origin. */
  originPeriods() {
    const { origins, cellOrigins, cellPeriods } = this.data;
    const periods = new Float64Array(origins.length);
    cellOrigins.forEach((origin, cell) => periods[origin] += cellPeriods[cell]);
    return periods;
  }
}

/** The samples of some origins in some slices. */
class Sums {
  /**
   * @param {Profile} profile @param {boolean[]} origins @param {Slices | null} range
   * @param {Uint8Array} [leaves] the only nodes in which a stack may end
   */
  constructor(profile, origins, range, leaves) {
    const { cellSteps, cellOrigins, cellOwns, cellSlices, cellSamples, cellPeriods } = profile.data;
    const count = profile.parents.length, { events, sliceLength, oldScale } = profile.data;
    const isTime = profile.data.origins.map(({ event }) => events[event].isTime);
    this.profile = profile;
    this.origins = origins;
    this.range = range;
    /** Of the stacks that end in each node. */
    this.ending = {
      periods: new Float64Array(count), samples: new Float64Array(count),
      variances: new Float64Array(oldScale ? count : 0),
    };
    this.self = new Float64Array(profile.data.functions.length);
    /** The period of each slice, also outside the range. */
    this.slices = new Float64Array(profile.data.sliceCount);
    for (let cell = 0, node = 0; cell < cellSteps.length; cell++) {
      const slice = cellSlices[cell] - 1;
      node += cellSteps[cell];
      if (!origins[cellOrigins[cell]] || leaves?.[node] === 0) continue;
      // A long wait is one sample, at its end. Its bars cover the time that it stands for.
      const span = isTime[cellOrigins[cell]] * cellPeriods[cell] / cellSamples[cell] / sliceLength;
      const first = Math.max(slice + 1 - (Math.round(span) || 1), 0);
      for (let i = first; i <= slice; i++) this.slices[i] += cellPeriods[cell] / (slice + 1 - first);
      if (range && (slice < range[0] || slice > range[1])) continue;
      this.ending.periods[node] += cellPeriods[cell];
      this.ending.samples[node] += cellSamples[cell];
      if (oldScale) {
        const { event, timedPeriod } = profile.data.origins[cellOrigins[cell]];
        this.ending.variances[node] += (event ? 1 : oldScale ** 2) * cellPeriods[cell] *
          (timedPeriod || cellPeriods[cell] / cellSamples[cell]);
      }
      let own = node;
      for (let calls = cellOwns[cell]; calls; calls--) own = profile.parents[own];
      this.self[profile.functions[own]] += cellPeriods[cell];
    }
    /** Of the stacks that reach each node. */
    this.periods = this.ending.periods.slice();
    this.samples = this.ending.samples.slice();
    this.variances = this.ending.variances.slice();
    for (let node = count - 1; node > 0; node--) {
      this.periods[profile.parents[node]] += this.periods[node];
      this.samples[profile.parents[node]] += this.samples[node];
      if (oldScale) this.variances[profile.parents[node]] += this.variances[node];
    }
    this.whole = this.periods[0];
    this.total = this.byKey(new Float64Array(this.self.length), node => profile.functions[node]);
  }

  /**
   * Adds up nodes by a key, or NONE. A stack counts once for a key, however recursive it is.
   * @param {Float64Array} sums to fill @param {(node: number) => number} keyOf
   * @param {ArrayLike<number>} [nodes] only these, in order
   */
  byKey(sums, keyOf, nodes) {
    const { ends } = this.profile, counted = this.profile.counted.fill(0);
    sums.fill(0);
    for (let i = 0, count = (nodes ?? ends).length; i < count; i++) {
      const node = nodes ? nodes[i] : i, key = this.periods[node] ? keyOf(node) : NONE;
      if (key === NONE || node < counted[key]) continue;
      sums[key] += this.periods[node];
      counted[key] = ends[node];
    }
    return sums;
  }

  // This and callees() give the same array each time.
  /** @param {number} fn */
  callers(fn) {
    const { functions, parents, callers } = this.profile;
    return this.byKey(callers, node => functions[parents[node]], this.profile.nodesOf(fn));
  }

  /** @param {number} fn */
  callees(fn) {
    const { functions, ends, callees } = this.profile, called = [];
    for (const caller of this.profile.nodesOf(fn))
      for (let node = caller + 1; node < ends[caller]; node = ends[node]) called.push(node);
    return this.byKey(callees, node => functions[node], Int32Array.from(called).sort());
  }

  // The sums of the stacks that hold any of some functions.
  /** @param {boolean[]} matches */
  matching(matches) {
    const { functions, parents } = this.profile, holds = new Uint8Array(parents.length);
    for (let node = 1; node < parents.length; node++)
      holds[node] = holds[parents[node]] || Number(matches[functions[node]]);
    return new Sums(this.profile, this.origins, this.range, holds);
  }
}

/** The boxes of a graph. Only those that are wide enough to be seen are ever made. */
class Boxes {
  /** @param {Sums} sums @param {boolean} inverted @param {Sums} [other] the other side's */
  constructor(sums, inverted, other, drawsOld = false) {
    this.sums = sums;
    this.other = other;
    this.drawsOld = drawsOld;
    this.inverted = inverted;
    /** @type {Box} */
    this.root = {
      fn: NONE, parent: null, depth: 0, left: 0, period: sums.whole, samples: sums.samples[0],
      nodes: inverted ? [] : [0],
      other: { period: other?.whole ?? 0, samples: other?.samples[0] ?? 0 },
      variance: other ? sums.variances[0] + other.variances[0] : 0,
    };
    for (let leaf = 1; inverted && leaf < sums.samples.length; leaf++)
      if (sums.ending.samples[leaf] || other?.ending.samples[leaf]) this.root.nodes.push(leaf, leaf);
  }

  /** @param {Box} box */
  children(box) {
    if (box.children) return box.children;
    const { sums } = this, { functions, parents, ends } = sums.profile;
    const { periods, samples, variances } = this.inverted ? sums.ending : sums;
    const other = this.inverted ? this.other?.ending : this.other;
    /** @type {Map<number, Box>} */
    const found = new Map();
    /** @param {number} node @param {number} weighed */
    const add = (node, weighed) => {
      if (!node || !(periods[weighed] || other?.periods[weighed])) return;
      const fn = functions[node];
      let child = found.get(fn);
      if (child) {
        child.nodes.push(node, weighed);
      } else {
        child = {
          fn, parent: box, depth: box.depth + 1, left: 0, period: 0, samples: 0, variance: 0,
          nodes: [node, weighed], other: other ? { period: 0, samples: 0 } : box.other,
        };
        found.set(fn, child);
      }
      child.period += periods[weighed];
      child.samples += samples[weighed];
      if (!other) return;
      child.other.period += other.periods[weighed];
      child.other.samples += other.samples[weighed];
      child.variance += variances[weighed] + other.variances[weighed];
    };
    const { nodes } = box;
    if (this.inverted)
      for (let i = 0; i < nodes.length; i += 2)
        add(box.parent ? parents[nodes[i]] : nodes[i], nodes[i + 1]);
    else
      for (let node = nodes[0] + 1; node < ends[nodes[0]]; node = ends[node]) add(node, node);
    box.children = [...found.values()].filter(child => child.period);
    if (this.inverted) box.children.sort((a, b) => b.period - a.period || a.fn - b.fn);
    let { left } = box;
    for (const child of box.children) {
      child.left = left;
      left += child.period;
    }
    return box.children;
  }

  // In a comparison, how a box changed. The picture has the same in change_add().
  /** @param {Box} box */
  change(box) {
    if (!this.other) return null;
    const { oldScale, changeColours } = this.sums.profile.data;
    const middle = changeColours.length >> 1;
    const [before, after] = this.drawsOld ? [box, box.other] : [box.other, box];
    const old = oldScale * before.period, now = after.period;
    const isNoise = (now - old) ** 2 <= 4 * box.variance;
    const steps = isNoise ? 0 : Math.ceil(middle * Math.min(Math.abs(Math.log2(now / old)), 1));
    const growth = `${now < old ? "" : "+"}${(100 * (now / old - 1)).toFixed(0)}%`;
    return {
      colour: changeColours[middle + (now < old ? -steps : steps)],
      text: (!old ? "new" : !now ? "vanished" : growth) + (isNoise ? ", noise" : ""),
    };
  }

  // The box at the end of a path of functions, or the last on the way.
  /** @param {number[]} path */
  find(path) {
    let box = this.root;
    for (const fn of path) {
      const child = this.children(box).find(other => other.fn === fn);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

// The boxes that lead from the root, which is left out, to this one.
/** @param {Box} box */
function lineage(box) {
  const boxes = [];
  for (; box.parent; box = box.parent) boxes.push(box);
  return boxes.reverse();
}

// Rounds as `report` does: a half goes to the even digit.
/** @param {number} part @param {number} whole */
function percent(part, whole) {
  const share = whole ? 100 * part / whole : 0;
  return `${(share * 8 % 4 === 1 ? share - 0.001 : share).toFixed(2)}%`;
}

/** @param {number} nanoseconds */
function duration(nanoseconds) {
  const unit = Math.min(3, Math.floor(Math.log10(Math.max(nanoseconds, 1)) / 3));
  return `${Number((nanoseconds / 1000 ** unit).toPrecision(4))} ${["ns", "µs", "ms", "s"][unit]}`;
}
