// The lists under the graph: all functions, and the callers and callees of one.
import { compare } from "./comparison.js";
import { NONE, kindOf } from "./data.js";
import { byId, element } from "./dom.js";
import { growth, percent, quantity } from "./format.js";
import { Table, shareCell } from "./table.js";

/** @typedef {import("./sums.js").Sums} Sums */
/** @typedef {import("./table.js").Column} Column */
/** @typedef {Record<string, (a: number, b: number) => number>} Orders by their `sort`; the first is the default */
/** @typedef {{rows: number[], columns: Column[], orders: Orders}} List */

/**
 * The functions that have a period, by name.
 * @param {Float64Array} periods
 */
function present(periods) {
  const found = [];
  for (let fn = 0; fn < periods.length; fn++) if (periods[fn]) found.push(fn);
  return found;
}

/** @param {Sums} sums @param {number} whole @returns {List} */
function selfAndTotal({ self, total }, whole) {
  return {
    rows: present(total),
    columns: [
      { heading: "Self", sort: "self", cell: fn => shareCell(self[fn], whole) },
      { heading: "Total", sort: "total", cell: fn => shareCell(total[fn], whole) },
    ],
    orders: {
      self: (a, b) => self[b] - self[a] || total[b] - total[a],
      total: (a, b) => total[b] - total[a] || self[b] - self[a],
    },
  };
}

/** @param {Float64Array} periods which are only lent @param {number} whole @returns {List} */
function shares(periods, whole) {
  const kept = new Map(present(periods).map(fn => [fn, periods[fn]]));
  return {
    rows: [...kept.keys()],
    columns: [{ heading: "Share", cell: fn => shareCell(kept.get(fn) ?? 0, whole) }],
    orders: { share: (a, b) => periods[b] - periods[a] },
  };
}

/** @param {import("./data.js").Data} data @param {ReturnType<typeof compare>} compared @returns {List} */
function oldAndNew({ events, byShare }, { changes }) {
  /** @param {number} fn */
  const of = fn => changes.get(fn) ?? { old: 0, now: 0, margin: 0 };
  /** @param {number} value */
  const figure = value => byShare ? percent(value, 1) : quantity(events[1], Math.round(value));
  /** @param {string} heading @param {(change: ReturnType<typeof of>) => string} text @returns {Column} */
  const column = (heading, text) => ({
    heading, sort: heading.toLowerCase(),
    cell: fn => {
      const { old, now, margin } = of(fn), isNoise = Math.abs(now - old) <= margin;
      const className = isNoise ? "noise" : heading !== "Change" ? "" : now > old ? "more" : "less";
      return element("td", { className, title: isNoise ? "Noise: the change is within its margin" : "" }, text(of(fn)));
    },
  });
  return {
    rows: [...changes.keys()],
    columns: [
      column("Old", ({ old }) => figure(old)),
      column("New", ({ now }) => figure(now)),
      column("Change", ({ old, now }) =>
        byShare ? `${now < old ? "-" : "+"}${percent(Math.abs(now - old), 1)}` : growth(old, now)),
      column("Margin", ({ old, margin }) =>
        `±${byShare || !old ? figure(margin) : `${(100 * margin / old).toFixed(0)}%`}`),
    ],
    orders: {
      change: (a, b) => of(b).now - of(b).old - (of(a).now - of(a).old),
      old: (a, b) => of(b).old - of(a).old,
      new: (a, b) => of(b).now - of(a).now,
      margin: (a, b) => of(b).margin - of(a).margin,
    },
  };
}

export class Lists {
  /** @param {import("./data.js").Data} data @param {import("./view.js").View} view @param {(fn: number) => void} onChoose */
  constructor(data, view, onChoose) {
    this.data = data;
    this.view = view;
    this.sort = "";
    /** The function of the first row, or NONE. */
    this.first = NONE;
    /** A few callers would have narrower margins than the same functions have among all. */
    this.notableCount = 0;
    /** @type {Record<string, Table>} */
    this.tables = {};
    for (const id of ["functions", "callers", "callees"])
      this.tables[id] = new Table(data, byId(id), onChoose,
        sort => view.change({ sort: this.sort === sort ? `-${sort}` : sort }));
  }

  /**
   * @param {Sums[]} sides one, or in a comparison old and new @param {number} whole
   * @param {boolean[] | null} matches
   */
  showFunctions(sides, whole, matches) {
    const { data, view } = this, { functions } = data, table = this.tables.functions;
    const { labels } = sides[0].stacks.tree;
    /** @param {number} fn */
    const isFunction = fn => kindOf(data, fn) !== "thread";
    const compared = sides[1] && compare(sides, view.get("children") ? node => labels[node] : null, isFunction);
    const { rows, columns, orders } = compared ? oldAndNew(data, compared) : selfAndTotal(sides[0], whole);
    this.notableCount = compared?.notableCount ?? 0;
    const [usual] = Object.keys(orders);
    orders.name = (a, b) => a - b;
    orders.module = (a, b) => Number(functions[a].module > functions[b].module) -
      Number(functions[a].module < functions[b].module) || orders[usual](a, b);
    columns.push(table.nameColumn("Function", "name"), {
      heading: "Binary", sort: "module",
      cell: fn => element("td", { className: "module", title: functions[fn].module },
        isFunction(fn) ? functions[fn].module.replace(/^.*\/(?=.)/, "") : "a thread"),
    });
    this.sort = Object.hasOwn(orders, view.get("sort").replace(/^-/, "")) ? view.get("sort") : usual;
    const key = this.sort.replace("-", ""), isReversed = key !== this.sort;
    const order = rows.filter(fn => matches ? matches[fn] : isFunction(fn)).sort(orders[key]);
    if (isReversed) order.reverse();
    this.first = order[0] ?? NONE;
    table.setHeadings(columns, key, isReversed === (key === "name" || key === "module"));
    table.fill(order, columns, matches ? "No function here matches the search." : "No samples are selected.");
  }

  /** @param {Sums[]} sides @param {number} whole @param {number} chosen or NONE */
  showRelatives(sides, whole, chosen) {
    const { labels, parents } = sides[0].stacks.tree;
    /** @type {Record<string, (node: number) => number>} */
    const keys = {
      callers: node => labels[node] === chosen ? labels[parents[node]] : NONE,
      callees: node => parents[node] && labels[parents[node]] === chosen ? labels[node] : NONE,
    };
    this.tables.functions.mark(chosen);
    for (const id of /** @type {const} */ (["callers", "callees"])) {
      const table = this.tables[id], { rows, columns, orders } = sides.length < 2 ?
        shares(sides[0][id](chosen), whole) :
        oldAndNew(this.data, compare(sides, keys[id], () => true, this.notableCount));
      columns.push(table.nameColumn(id === "callers" ? "Callers" : "Callees"));
      table.setHeadings(columns.map(column => ({ ...column, sort: undefined })));
      table.fill(rows.sort(Object.values(orders)[0]), columns, "None.");
    }
  }
}
