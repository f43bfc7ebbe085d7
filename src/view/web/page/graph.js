// Draws boxes. The canvas is only as high as what is in view, however deep the stacks are.
import { lineage } from "./boxes.js";
import { NONE, colourOf } from "./data.js";
import { penFor, themed } from "./dom.js";
import { fitted } from "./names.js";

/** @typedef {import("./boxes.js").Box} Box */
/** @typedef {import("./boxes.js").Boxes} Boxes */

const ROW = 18;
const GRAIN = 2;
const ROWS_AHEAD = 12;
const TRUNK_SHARE = 0.9;
const SLIVER_WIDTH = 6;
const SLIVER_ALPHA = 180;
const DIMMED = 0.3;
const INK = "#1f2328";

// Most boxes are a few pixels wide, and too many to draw one by one. They are set as pixels, in one
// line for each row, and each line is then stretched to its row's height.
class Slivers {
  /** @param {number} width @param {number} rows */
  constructor(width, rows) {
    this.image = new ImageData(width || 1, Math.floor(rows));
    /** @type {number[]} */
    this.tops = [];
  }

  /** @param {number} top */
  addRow(top) {
    this.tops.push(top);
  }

  /** @param {number} x @param {number} width @param {string} colour as #rrggbb @param {number} alpha */
  add(x, width, colour, alpha) {
    const { image } = this, line = (this.tops.length - 1) * image.width;
    const rgb = parseInt(colour.slice(-6), 16), end = Math.min(x + width, image.width);
    for (let at = 4 * (line + x); at < 4 * (line + end); at += 4) {
      image.data[at] = rgb >> 16;
      image.data[at + 1] = rgb >> 8 & 255;
      image.data[at + 2] = rgb & 255;
      image.data[at + 3] = alpha;
    }
  }

  /** @param {CanvasRenderingContext2D} pen */
  draw(pen) {
    const { image } = this, canvas = document.createElement("canvas");
    canvas.width = image.width;
    canvas.height = image.height;
    canvas.getContext("2d")?.putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    this.tops.forEach((top, line) =>
      pen.drawImage(canvas, 0, line, image.width, 1, 0, top, image.width, ROW - 1));
  }
}

/** @typedef {{box: Box, x: number, width: number}} Placed */

export class Graph {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Boxes} boxes
   * @param {(box: Box) => void} onZoom
   * @param {(box: Box | undefined, pointer?: MouseEvent) => void} onPoint
   */
  constructor(canvas, boxes, onZoom, onPoint) {
    this.canvas = canvas;
    this.room = /** @type {HTMLElement} */ (canvas.parentElement);
    this.scroller = /** @type {HTMLElement} */ (this.room.parentElement);
    this.boxes = boxes;
    this.zoomed = this.cursor = boxes.root;
    /** @type {boolean[] | null} */
    this.matches = null;
    this.chosen = NONE;
    this.showsCursor = false;
    /** @type {Placed[][]} */
    this.rows = [];
    /** @type {Placed[][]} the rows without a zoom, which are the most work and come back often */
    this.overview = [];
    this.height = 0;
    this.drawnAt = 0;
    this.onZoom = onZoom;
    this.onPoint = onPoint;

    canvas.onmousemove = event => {
      const box = this.boxAt(event);
      canvas.style.cursor = box ? "pointer" : "";
      onPoint(box, event);
    };
    canvas.onmouseleave = () => onPoint(undefined);
    canvas.onclick = event => {
      const box = this.boxAt(event);
      // The first click of a double one has zoomed, so another box is under the second.
      if (box && event.detail < 2) onZoom(box);
    };
    canvas.onkeydown = event => this.press(event);
    canvas.onfocus = canvas.onblur = () => this.draw();
    this.scroller.onscroll = () => {
      const { scrollTop, clientHeight } = this.scroller;
      if (scrollTop === this.drawnAt) return;
      this.scrollTo(this.boxes.inverted ? scrollTop : this.height - clientHeight - scrollTop);
    };
    new ResizeObserver(() => {
      const { cursor, showsCursor } = this;
      this.layOut();
      if (showsCursor) this.reveal(cursor);
    }).observe(this.scroller);
  }

  /** @param {Boxes} boxes @param {Box} zoomed @param {boolean[] | null} matches @param {number} chosen */
  show(boxes, zoomed, matches, chosen) {
    const hasMoved = zoomed !== this.zoomed || !this.rows.length;
    Object.assign(this, { boxes, zoomed, matches, chosen, showsCursor: false });
    if (hasMoved) this.layOut();
    else this.draw();
  }

  layOut() {
    const { zoomed, scroller } = this, width = scroller.clientWidth;
    const [whole] = this.overview[0] ?? [];
    const rows = this.rows = whole?.box === zoomed && whole.width === width ? this.overview :
      [this.boxes.root, ...lineage(zoomed)].map(box => [{ box, x: 0, width }]);
    if (!zoomed.parent) this.overview = rows;
    // The zoomed box, or else the first fork, comes near the root's edge, with a few callers.
    let depth = zoomed.depth;
    while (!zoomed.parent && rows[depth]?.some(placed => placed.width > TRUNK_SHARE * width))
      this.reach(++depth);
    depth = Math.max(depth - 3, 0);
    this.canvas.style.height = `${scroller.clientHeight}px`;
    this.cursor = zoomed;
    this.scrollTo(depth * ROW);
  }

  /**
   * The innermost box in which one is wide enough to be seen.
   * @param {Box} box
   */
  frameFor(box) {
    const path = [this.boxes.root, ...lineage(box)], { clientWidth } = this.scroller;
    /** @param {Box} frame */
    const shows = frame => box.size / frame.size * clientWidth >= SLIVER_WIDTH;
    return path.includes(this.zoomed) && shows(this.zoomed) ? this.zoomed : path.find(shows) ?? box;
  }

  /**
   * Scrolls to a box, unless its row is in view.
   * @param {Box} box
   */
  scrollToBox({ depth }) {
    if (!this.isInView(depth)) this.scrollTo(Math.max(depth * ROW - (this.scroller.clientHeight >> 1), 0));
  }

  /**
   * Scrolls to a box, and marks it.
   * @param {Box} box
   */
  reveal(box) {
    Object.assign(this, { cursor: box, showsCursor: true });
    this.scrollToBox(box);
    this.draw();
  }

  /** @param {number} depth */
  isInView(depth) {
    const y = this.top(depth) - this.scroller.scrollTop;
    return y > -1 && y + ROW < this.scroller.clientHeight + 1;
  }

  /** A cursor that is out of view comes to the widest box of the nearest row that is in it. */
  fetchCursor() {
    const { rows, cursor } = this;
    if (this.isInView(cursor.depth)) return;
    const shown = rows.filter((_, depth) => this.isInView(depth));
    const row = shown[0]?.[0].box.depth > cursor.depth ? shown[0] : shown[shown.length - 1];
    if (row) this.cursor = row.reduce((a, b) => b.width > a.width ? b : a).box;
  }

  /**
   * Places the boxes up to a depth.
   * @param {number} depth
   */
  reach(depth) {
    const { rows, zoomed } = this, scale = rows[0][0].width / zoomed.size;
    while (rows.length <= depth) {
      const row = [];
      for (const parent of rows[rows.length - 1]) {
        for (const box of this.boxes.children(parent.box)) {
          const x = (box.left - zoomed.left) * scale, width = box.size * scale;
          // Of narrow boxes, the one at the edge of a grain stands for all in that grain.
          if (width >= GRAIN) row.push({ box, x, width });
          else if (x % GRAIN + width >= GRAIN) row.push({ box, x: x - x % GRAIN, width: GRAIN });
        }
      }
      if (!row.length) return;
      rows.push(row);
    }
  }

  /**
   * Rows are placed only as they come near the view.
   * @param {number} distance in pixels, from the root's edge
   */
  scrollTo(distance) {
    const { scroller } = this, { clientHeight } = scroller;
    this.reach((distance + clientHeight) / ROW + ROWS_AHEAD);
    this.height = Math.max(this.rows.length * ROW, clientHeight);
    this.room.style.height = `${this.height}px`;
    const top = this.boxes.inverted ? distance : this.height - clientHeight - distance;
    if (Math.abs(top - scroller.scrollTop) >= 1) scroller.scrollTop = top;
    this.draw();
  }

  /** @param {number} depth */
  top(depth) {
    return this.boxes.inverted ? depth * ROW : this.height - (depth + 1) * ROW;
  }

  /** @param {MouseEvent} event */
  boxAt({ clientX, clientY }) {
    const corner = this.canvas.getBoundingClientRect();
    const x = clientX - corner.left, y = clientY - corner.top + this.scroller.scrollTop;
    const row = this.rows[Math.floor((this.boxes.inverted ? y : this.height - y - 1) / ROW)];
    return row?.find(placed => x >= placed.x && x < placed.x + placed.width)?.box;
  }

  draw() {
    const pen = penFor(this.canvas), { data } = this.boxes.sums, { matches, chosen } = this;
    const [muted, match, text, faint] = ["muted", "match", "text", "faint"].map(themed);
    const { scrollTop, clientHeight } = this.scroller;
    this.drawnAt = scrollTop;
    const slivers = new Slivers(this.canvas.clientWidth, clientHeight / ROW + 3);
    pen.font = `11px ${themed("mono")}`;
    pen.strokeStyle = text;
    pen.lineWidth = 1.5;
    const letter = pen.measureText("m").width;
    this.rows.forEach((row, depth) => {
      const y = Math.round(this.top(depth) - scrollTop), isFaint = depth < this.zoomed.depth || !depth;
      if (y < -ROW || y > clientHeight) return;
      slivers.addRow(y);
      for (const { box, x, width } of row) {
        const isMatch = matches?.[box.fn], isChosen = depth && box.fn === chosen;
        const isDimmed = depth && matches && !isMatch && !isChosen;
        const colour = !depth ? muted : isMatch ? match :
          this.boxes.change(box)?.colour ?? colourOf(data, box.fn);
        if (width < SLIVER_WIDTH) {
          slivers.add(Math.floor(x), Math.max(Math.round(width) - 1, GRAIN), isChosen ? text : colour,
            SLIVER_ALPHA * (isDimmed ? DIMMED : 1));
          continue;
        }
        pen.globalAlpha = isDimmed ? DIMMED : depth && isFaint ? 0.45 : 1;
        pen.fillStyle = colour;
        pen.beginPath();
        // @ts-ignore: TypeScript 4 does not know it.
        pen.roundRect(x, y, width - 1, ROW - 1, 2);
        pen.fill();
        pen.globalAlpha = 1;
        if (isChosen) pen.strokeRect(x + 0.75, y + 0.75, width - 2.5, ROW - 2.5);
        const columns = Math.floor((width - 7) / letter);
        if (columns < 3) continue;
        pen.fillStyle = isDimmed ? faint : isFaint ? text : isMatch ? "#fff" : INK;
        pen.fillText(depth ? fitted(data, box.fn, columns) : this.boxes.title, x + 4, y + ROW / 2, width - 7);
      }
    });
    slivers.draw(pen);
    const hasKeys = this.canvas.matches(":focus-visible");
    if (hasKeys) this.fetchCursor();
    const { cursor } = this, marked = this.rows[cursor.depth]?.find(({ box }) => box === cursor);
    if (!marked || !(hasKeys || this.showsCursor)) return;
    pen.strokeStyle = themed("cursor");
    pen.lineWidth = 3;
    pen.strokeRect(marked.x + 1, this.top(cursor.depth) - scrollTop + 1, marked.width - 3, ROW - 3);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    this.fetchCursor();
    const { cursor, rows, scroller } = this;
    const row = rows[cursor.depth] ?? [], at = row.findIndex(placed => placed.box === cursor);
    const widest = rows[cursor.depth + 1]?.filter(placed => placed.box.parent === cursor)
      .sort((a, b) => b.width - a.width)[0]?.box;
    /** @type {Record<string, Box | null | undefined>} */
    const moves = {
      Home: this.zoomed,
      ArrowLeft: row[at - 1]?.box,
      ArrowRight: row[at + 1]?.box,
      ArrowUp: this.boxes.inverted ? cursor.parent : widest,
      ArrowDown: this.boxes.inverted ? widest : cursor.parent,
    };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") this.onZoom(cursor);
    else if (event.key === "Backspace") this.onZoom(this.zoomed.parent ?? this.zoomed);
    else if (event.key in moves) this.cursor = moves[event.key] ?? cursor;
    else return;
    event.preventDefault();
    const top = this.top(this.cursor.depth);
    scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW - scroller.clientHeight));
    this.onPoint(this.cursor);
    this.draw();
  }
}
