// The chosen function's lines or instructions, with their shares.
import { byId, element, setPressed } from "./dom.js";
import { Folder } from "./folder.js";
import { instructionPeriods, lineFigures } from "./lines.js";
import { shareCell } from "./table.js";

// So many lines are shown around each that has samples. flame_source.c has the same.
const CONTEXT = 4;
const LINE_LENGTH_LIMIT = 400;

/** @param {string} className @param {string} text */
function wideRow(className, text) {
  return element("tr", { className }, element("td", { colSpan: 4, title: text }, text));
}

/**
 * The rows of some numbers and their neighbours, with a mark at each gap.
 * @param {number[]} hits @param {(number: number) => boolean} exists of a neighbour
 * @param {(number: number) => HTMLElement} rowOf
 */
function rowsAround(hits, exists, rowOf) {
  const numbers = new Set(hits);
  for (const hit of hits)
    for (let near = hit - CONTEXT; near <= hit + CONTEXT; near++) if (exists(near)) numbers.add(near);
  const sorted = [...numbers].sort((a, b) => a - b), hasText = sorted.some(exists);
  return sorted.flatMap((number, i) =>
    hasText && i && number > sorted[i - 1] + 1 ? [wideRow("gap", "⋯"), rowOf(number)] : [rowOf(number)]);
}

/** @param {number[]} periods self and total @param {number} whole @param {string} place @param {string} text */
function codeRow(periods, whole, place, text) {
  const row = element("tr", {}, ...periods.map(period => period ? shareCell(period, whole) : element("td", {})),
    element("td", { className: "place" }, place), element("td", { className: "code" }, text.slice(0, LINE_LENGTH_LIMIT)));
  row.dataset.period = String(Math.max(...periods));
  return row;
}

export class Source {
  /** @param {import("./tree.js").Stacks} recorded @param {() => void} onFolder */
  constructor(recorded, onFolder) {
    this.recorded = recorded;
    /** @type {Folder | undefined} */
    this.folder = undefined;
    this.showings = 0;
    byId("open-folder").onclick = () => byId("folder").click();
    byId("folder").onchange = () => {
      this.folder = new Folder(Array.from(byId("folder").files ?? []));
      onFolder();
    };
  }

  /**
   * @param {import("./data.js").SourceFile} file
   * @returns {Promise<{path: string, lines?: Record<number, string>, problem?: string}>}
   */
  async textOf(file) {
    if (file.lines || !this.folder) return file;
    return this.folder.read(file.path).catch(error => ({ path: file.path, problem: error.message }));
  }

  /** @param {import("./sums.js").Sums} sums @param {number} whole @param {number} fn */
  async lineRows(sums, whole, fn) {
    const files = lineFigures(sums, this.recorded, fn), rows = [];
    /** @param {number} file */
    const weight = file => [...files.get(file)?.values() ?? []].reduce((sum, { total }) => sum + total, 0);
    for (const [file, figures] of [...files].sort(([a], [b]) => weight(b) - weight(a))) {
      const { path, lines, problem } = file ? await this.textOf(sums.data.files[file - 1]) :
        { path: "Code without a line", lines: {}, problem: "" };
      rows.push(wideRow("file", path));
      if (problem) rows.push(wideRow("warning", problem));
      else if (!lines) rows.push(wideRow("hint", "For the text, open the folder of the sources, or draw with --source."));
      else if (file && [...figures.keys()].some(line => line && !(line in lines)))
        rows.push(wideRow("warning", "The file lacks some of these lines, so it is not the one that ran."));
      rows.push(...rowsAround([...figures.keys()], line => line > 0 && line in (lines ?? {}), line => {
        const { self = 0, total = 0 } = figures.get(line) ?? {};
        return codeRow([self, total], whole, line ? String(line) : "", /** @type {Record<number, string>} */ (lines)?.[line] ?? "");
      }));
    }
    return rows;
  }

  /** @param {import("./sums.js").Sums} sums @param {number} whole @param {number} fn */
  async show(sums, whole, fn, wantsInstructions = false) {
    const showing = ++this.showings, listings = instructionPeriods(sums, this.recorded, fn);
    const showsInstructions = wantsInstructions && listings.length > 0;
    byId("instructions").hidden = !listings.length;
    setPressed(byId("instructions"), showsInstructions);
    byId("source").setAttribute("aria-busy", "true");
    const rows = !showsInstructions ? await this.lineRows(sums, whole, fn) :
      listings.flatMap(({ listing: { name, addresses, texts }, periods }) => [
        wideRow("file", name),
        ...rowsAround([...periods.keys()].filter(i => periods[i]), i => i in texts,
          i => codeRow([periods[i], 0], whole, addresses[i], texts[i])),
      ]);
    if (showing !== this.showings) return;
    const section = byId("source"), body = document.createDocumentFragment();
    for (const row of rows) body.append(row);
    byId("lines").replaceChildren(body);
    section.setAttribute("data-empty", rows.length ? "" : "No lines are known.");
    section.classList.toggle("instructions", showsInstructions);
    section.removeAttribute("aria-busy");
    const hottest = rows.reduce((a, b) => Number(b.dataset.period) > Number(a.dataset.period ?? 0) ? b : a, rows[0]);
    const top = hottest?.offsetTop ?? 0;
    section.scrollTop = top + 40 < section.clientHeight ? 0 : top - section.clientHeight / 2;
  }
}
