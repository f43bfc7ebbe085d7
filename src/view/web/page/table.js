// A table of functions, filled a step at a time.
import { colourOf } from "./data.js";
import { element, swatch } from "./dom.js";
import { counted, percent } from "./format.js";
import { label, lastPart } from "./names.js";

const TABLE_STEP = 30;

/**
 * @typedef {object} Column
 * @property {string} heading
 * @property {string} [sort] what a link's `sort` calls it
 * @property {(fn: number) => HTMLElement} cell
 */

/** @param {number} part @param {number} whole */
export function shareCell(part, whole) {
  return element("td", { className: "share", style: `--share: ${part / (whole || 1)}` }, percent(part, whole));
}

export class Table {
  /**
   * @param {import("./data.js").Data} data @param {HTMLElement} body
   * @param {(fn: number) => void} onChoose @param {(sort: string) => void} onSort
   */
  constructor(data, body, onChoose, onSort) {
    this.data = data;
    this.body = body;
    this.head = /** @type {HTMLTableElement} */ (body.parentElement).createTHead();
    this.onChoose = onChoose;
    this.onSort = onSort;
    // Only one row is a tab stop; the arrow keys do the rest.
    body.onkeydown = event => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key], buttons = this.buttons();
      if (!step) return;
      event.preventDefault();
      buttons[buttons.findIndex(button => button === event.target) + step]?.focus();
    };
  }

  buttons() {
    return [...this.body.querySelectorAll("button")];
  }

  /** @param {string} heading @param {string} [sort] @returns {Column} */
  nameColumn(heading, sort) {
    const { data } = this;
    return {
      heading, sort,
      cell: fn => {
        const text = label(data, fn), start = lastPart(data, fn);
        return element("td", { className: "name", title: data.functions[fn].name }, swatch(colourOf(data, fn)),
          element("button", { tabIndex: -1, value: fn },
            element("span", { className: "scope" }, text.slice(0, start)), element("span", {}, text.slice(start))));
      },
    };
  }

  /** @param {Column[]} columns @param {string} [sorted] the `sort` of one of them */
  setHeadings(columns, sorted, descends = true) {
    const focused = [...this.head.querySelectorAll("button")].findIndex(button => button === document.activeElement);
    this.head.replaceChildren(element("tr", {}, ...columns.map(({ heading, sort }) => {
      const className = /^(Function|Calle)/.test(heading) ? "name" : sort === "module" ? "module" : "";
      if (!sort) return element("th", { className }, heading);
      const cell = element("th", { className, onclick: () => this.onSort(sort) }, element("button", {}, heading));
      cell.dataset.sort = sort;
      if (sort === sorted) cell.setAttribute("aria-sort", descends ? "descending" : "ascending");
      return cell;
    })));
    this.head.querySelectorAll("button")[focused]?.focus();
  }

  /** @param {number[]} order the functions @param {Column[]} columns @param {string} emptiness why it has none */
  fill(order, columns, emptiness, limit = TABLE_STEP) {
    const { body } = this, hadFocus = body.contains(document.activeElement);
    const rows = order.slice(0, limit).map(fn =>
      element("tr", { onclick: () => this.onChoose(fn) }, ...columns.map(({ cell }) => cell(fn))));
    if (order.length > limit)
      rows.push(element("tr", { onclick: () => this.fill(order, columns, emptiness, limit * 4) },
        element("td", { colSpan: columns.length, className: "name" },
          element("button", { tabIndex: -1 }, `Show more of ${counted(order.length, "function")}`))));
    body.replaceChildren(...rows);
    body.closest("section")?.setAttribute("data-empty", order.length ? "" : emptiness);
    const buttons = this.buttons();
    if (buttons[0]) buttons[0].tabIndex = 0;
    if (hadFocus) buttons[limit > TABLE_STEP ? limit / 4 : 0]?.focus();
  }

  /** @param {number} fn */
  mark(fn) {
    for (const button of this.buttons())
      if (button.value === String(fn)) button.closest("tr")?.setAttribute("aria-current", "true");
      else button.closest("tr")?.removeAttribute("aria-current");
  }
}
