// Stacks out of other stacks: by function in place of line, folded, focused, merged and collapsed.
import { NONE, kindOf } from "./data.js";
import { TreeBuilder } from "./tree.js";

/** @typedef {import("./data.js").Data} Data */
/** @typedef {import("./tree.js").Stacks} Stacks */
/**
 * Says where a frame goes, given where its caller went. NONE leaves a stack out if it ends there.
 * @typedef {(builder: TreeBuilder, parent: number, fn: number) => number} Rule
 */

/**
 * @param {Data} data @param {Stacks} stacks @param {TreeBuilder} builder
 * @param {Int32Array} moved the builder's node for each old one, or NONE
 * @param {(own: number, leaf: number) => number} ownOf the builder's node for a cell's own one
 * @returns {Stacks}
 */
function carried(data, stacks, builder, moved, ownOf = own => moved[own]) {
  const { tree, numbers } = builder.finish(data.functions.length);
  const nodes = new Int32Array(moved.length);
  for (let node = 0; node < nodes.length; node++) nodes[node] = moved[node] === NONE ? NONE : numbers[moved[node]];
  /** @param {number} node */
  const placed = node => node === NONE ? NONE : nodes[node];
  const leaves = stacks.leaves.map(placed);
  const owns = stacks.owns.map((own, cell) => {
    if (leaves[cell] === NONE) return NONE;
    const node = ownOf(own, stacks.leaves[cell]);
    // A focus can cut the function off in which a wait counts. The focused one then has it.
    return node === NONE ? 1 : numbers[node];
  });
  return { tree, leaves, owns, places: stacks.places?.map(placed) ?? nodes };
}

/** @param {Data} data @param {Stacks} stacks @param {Rule} rule */
function moveEach(data, stacks, rule, root = 0) {
  const { parents, labels } = stacks.tree;
  const builder = new TreeBuilder(parents.length), moved = new Int32Array(parents.length);
  moved[0] = root;
  for (let node = 1; node < parents.length; node++)
    moved[node] = rule(builder, moved[parents[node]], labels[node]);
  return carried(data, stacks, builder, moved);
}

/** @param {Data} data @param {Stacks} recorded */
export function byFunction(data, recorded) {
  const { siteFunctions } = data;
  if (!siteFunctions.length) return recorded;
  return moveEach(data, recorded, (builder, parent, site) => builder.child(parent, siteFunctions[site]));
}

/**
 * Hides a runtime's own frames in the stacks that have a language's, as language_fold() does.
 * @param {Data} data @param {Stacks} stacks
 */
export function folded(data, stacks) {
  const { parents, labels } = stacks.tree, count = parents.length;
  const kinds = data.functions.map((_, fn) => kindOf(data, fn)), builder = new TreeBuilder(3 * count);
  // Where each node goes: with nothing hidden; if user code goes on; and if it ends there.
  const [whole, passing, ending, moved] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const isOwn = new Uint8Array(count), hasLanguage = new Uint8Array(count);
  for (let node = 1; node < count; node++) {
    const parent = parents[node], fn = labels[node], kind = kinds[fn];
    isOwn[node] = kind === "inlined" ? isOwn[parent] : data.functions[fn].isRuntime ?? 0;
    hasLanguage[node] = hasLanguage[parent] | Number(kind === "language" && !isOwn[node]);
    if (!hasLanguage[node]) whole[node] = builder.child(whole[parent], fn);
    if (!isOwn[node]) {
      const isBeyondUser = kind === "kernel" || kind === "waiting";
      passing[node] = ending[node] = builder.child((isBeyondUser ? ending : passing)[parent], fn);
    } else {
      passing[node] = ending[node] = passing[parent];
      // A gap takes no time, so the innermost frame stays after one.
      if (kinds[builder.labels[passing[node]]] === "truncated")
        ending[node] = builder.child((kind === "inlined" ? ending : passing)[parent], fn);
    }
    moved[node] = (hasLanguage[node] ? ending : whole)[node];
  }
  return carried(data, stacks, builder, moved, (own, leaf) => (hasLanguage[leaf] ? ending : whole)[own]);
}

/** @type {Record<string, (chosen: number, data: Data) => Rule>} */
const RULES = {
  focus: chosen => (builder, parent, fn) =>
    parent !== NONE || fn === chosen ? builder.child(Math.max(parent, 0), fn) : NONE,
  drop: chosen => (builder, parent, fn) =>
    parent === NONE || fn === chosen ? NONE : builder.child(parent, fn),
  merge: chosen => (builder, parent, fn) => fn === chosen && parent ? parent : builder.child(parent, fn),
  recursion: chosen => (builder, parent, fn) => {
    for (let node = parent; fn === chosen && node; node = builder.parents[node])
      if (builder.labels[node] === fn) return node;
    return builder.child(parent, fn);
  },
  library: (chosen, { functions }) => (builder, parent, fn) => {
    const { module } = functions[chosen];
    const isWithin = functions[fn].module === module && functions[builder.labels[parent]]?.module === module;
    return isWithin ? parent : builder.child(parent, fn);
  },
};

/** @param {Data} data @param {Stacks} stacks @param {string} step a key of RULES @param {number} fn */
export function reshaped(data, stacks, step, fn) {
  return moveEach(data, stacks, RULES[step](fn, data), step === "focus" ? NONE : 0);
}
