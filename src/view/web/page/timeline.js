// The timeline: the chosen threads above an axis, and a track for each process and thread.
import { byId, element, penFor, setPressed, themed, tip } from "./dom.js";
import { moment, quantity } from "./format.js";
import { Bars, LAYERS } from "./tracks.js";

/** @typedef {import("./data.js").Range} Range */
/**
 * @typedef {object} Content
 * @property {import("./data.js").Event} event
 * @property {import("./threads.js").Group} chosen
 * @property {number[]} origins of the chosen threads and states
 * @property {import("./tracks.js").Track[]} tracks
 * @property {(cell: number) => boolean} isShown
 * @property {((cell: number) => boolean) | null} isMatch
 * @property {Range} window
 * @property {string} date of the start, for an axis that shows the time of day; or ""
 */

const AXIS_HEIGHT = 17;
const TRACK_HEIGHT = 20;
const TICK_SPACE = 100;
const BAR_WIDTH = 5;
const KEY_STEPS = 128;
// The narrowest window, in nanoseconds.
const LEAST_WINDOW = 10000;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200].map(s => s * 1e9);

/**
 * A name that does not fit is shortened before its id, which tells it from others.
 * @param {string} name
 */
function nameParts(name) {
  const start = name.search(/( process)? \d+$|$/);
  return [element("span", { className: "track-name" }, element("span", {}, name.slice(0, start)), name.slice(start))];
}

export class Timeline {
  /** @param {import("./data.js").Data} data @param {import("./view.js").View} view */
  constructor(data, view) {
    this.data = data;
    this.view = view;
    this.canvas = byId("timeline");
    /** @type {Content | undefined} */
    this.content = undefined;
    /** @type {Range | null} */
    this.range = null;
    this.bars = new Bars(data, [0, 0], 1);
    /** @type {Float64Array[]} of the chosen threads, and then of each track */
    this.filled = [];
    /** @type {Float64Array | undefined} the part of the first that a search matches */
    this.matched = undefined;
    this.width = 0;
    for (const canvas of [this.canvas, byId("tracks")]) {
      canvas.onpointerdown = down => this.drag(canvas, down);
      canvas.onmousemove = event => this.point(event);
      canvas.onmouseleave = () => tip();
      canvas.addEventListener("wheel", event => {
        if (!event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        this.scale(event.deltaY < 0 ? 0.8 : 1.25, this.timeAt(event));
      }, { passive: false });
    }
    this.canvas.onkeydown = event => this.press(event);
    new ResizeObserver(() => this.canvas.clientWidth !== this.width && this.measure()).observe(this.canvas);
  }

  /**
   * The whole slices that cover some time.
   * @param {number} start @param {number} end @returns {Range}
   */
  snapped(start, end) {
    const { sliceLength, sliceCount } = this.data;
    const first = Math.min(Math.max(Math.floor(start / sliceLength), 0), sliceCount - 1);
    return [first * sliceLength, Math.min(Math.max(Math.ceil(end / sliceLength), first + 1), sliceCount) * sliceLength];
  }

  /** @param {Range | null} range */
  pick(range, gesture = "") {
    this.view.change({ time: range?.join("-"), range: "" }, gesture);
  }

  /** @param {MouseEvent} event */
  timeAt({ clientX }) {
    const { left, width } = this.canvas.getBoundingClientRect(), [start, end] = this.bars.window;
    return start + Math.min(Math.max((clientX - left) / width, 0), 1) * (end - start);
  }

  /** @param {HTMLElement} canvas @param {PointerEvent} down */
  drag(canvas, down) {
    const anchor = this.timeAt(down);
    let hasMoved = false;
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = move => {
      const time = this.timeAt(move);
      hasMoved ||= Math.abs(move.clientX - down.clientX) > 2;
      if (hasMoved) this.showRange(this.snapped(Math.min(anchor, time), Math.max(anchor, time)));
    };
    canvas.onpointerup = canvas.onpointercancel = () => {
      canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
      this.pick(hasMoved ? this.range : null);
    };
  }

  /**
   * Widens or narrows the window around a time.
   * @param {number} factor @param {number} centre
   */
  scale(factor, centre) {
    const [start, end] = this.bars.window, { sliceLength, sliceCount } = this.data;
    if (factor < 1 && end - start <= LEAST_WINDOW) return;
    const window = this.snapped(centre - (centre - start) * factor, centre + (end - centre) * factor);
    this.view.change({ window: window[1] - window[0] < sliceCount * sliceLength ? window.join("-") : "" }, "scale");
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const [start, end] = this.bars.window, { sliceLength } = this.data;
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key], factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey || !(direction || factor || event.key === "Escape")) return;
    event.preventDefault();
    const [first, last] = this.range ?? [start, end];
    if (factor) return this.scale(factor, (first + last) / 2);
    if (!direction) return this.pick(null);
    if (!this.range) return this.pick(this.snapped(start, start + (end - start) / 8), "arrows");
    const step = direction * Math.ceil((end - start) / KEY_STEPS / sliceLength) * sliceLength;
    const moved = event.shiftKey ? first : first + step;
    if (moved >= 0 && moved < last + step && last + step <= this.data.sliceCount * sliceLength)
      this.pick([moved, last + step], "arrows");
  }

  /** @param {MouseEvent} pointer */
  point(pointer) {
    const { content, bars } = this;
    const row = pointer.target === this.canvas ? 0 : 1 + Math.floor(pointer.offsetY / TRACK_HEIGHT);
    if (!content || !this.filled[row]) return tip();
    const bar = Math.min(Math.floor((this.timeAt(pointer) - bars.window[0]) / bars.length), bars.count - 1);
    const ends = [bar, bar + 1].map(at => moment(bars.window[0] + at * bars.length, bars.length, content.date));
    const values = LAYERS.flatMap((layer, i) => {
      const period = Math.round(this.filled[row][bar * LAYERS.length + i]);
      return period ? `${quantity(content.event, period)} ${content.event.isTime ? layer : content.event.name}` : [];
    });
    tip(pointer, (content.tracks[row - 1]?.group ?? content.chosen).name,
      `${ends.join(" to ")}: ${values.join(", ") || "no samples"}`);
  }

  /** @param {Content} content */
  show(content) {
    const { view } = this, list = byId("track-names"), focused = [...list.querySelectorAll("button")]
      .findIndex(button => button === document.activeElement);
    this.content = content;
    byId("chosen-track").replaceChildren(...nameParts(content.chosen.name));
    byId("track-list").hidden = !content.tracks.length;
    byId("tracks").style.height = `${content.tracks.length * TRACK_HEIGHT}px`;
    list.replaceChildren(...content.tracks.map(({ group: { key, name }, isIndented }) => {
      const isChosen = key === content.chosen.key, isOpen = !!view.get("idle");
      const button = element("button", { title: name, onclick: () => view.change({ thread: isChosen ? "" : key }) },
        ...nameParts(name));
      setPressed(button, isChosen);
      const opener = key !== "idle" ? [] : [element("button", {
        id: "idle", title: "Show or fold the idle threads", onclick: () => view.change({ idle: isOpen ? "" : "1" }),
      }, isOpen ? "▾" : "▸")];
      return element("li", { className: isIndented ? "indented" : "" }, ...opener, button);
    }));
    list.querySelectorAll("button")[focused]?.focus();
    this.measure();
  }

  measure() {
    const { content } = this;
    this.width = this.canvas.clientWidth;
    if (!content || !this.width) return;
    const { origins, tracks, isShown, isMatch } = content;
    this.bars = new Bars(this.data, content.window, this.data.isExact ? this.width / BAR_WIDTH : this.width);
    this.filled = this.bars.fill([origins, ...tracks.map(({ group }) => group.origins)], isShown);
    this.matched = isMatch ? this.bars.fill([origins], isMatch)[0] : undefined;
    this.draw();
  }

  /** @param {Range | null} range */
  showRange(range) {
    this.range = range;
    this.draw();
  }

  /** @param {number} time */
  x(time) {
    const [start, end] = this.bars.window;
    return (time - start) / (end - start) * this.width;
  }

  /**
   * @param {CanvasRenderingContext2D} pen @param {Float64Array} values @param {string[]} colours of the layers
   * @param {number} floor @param {number} scale in pixels for each unit of a period
   */
  drawBars(pen, values, colours, floor, scale) {
    const { count, length, window: [start] } = this.bars, width = this.x(start + length);
    for (let bar = 0; bar < count; bar++) {
      const left = Math.round(bar * width), across = Math.max(Math.round((bar + 1) * width) - left - 1, 1);
      for (let layer = 0, y = floor; layer < LAYERS.length; layer++) {
        const period = values[bar * LAYERS.length + layer];
        if (!period) continue;
        const height = y === floor ? Math.max(period * scale, 1) : period * scale;
        pen.fillStyle = colours[layer];
        pen.fillRect(left, y -= height, across, height);
      }
    }
  }

  /**
   * Fades what lies outside the range.
   * @param {CanvasRenderingContext2D} pen @param {number} height
   */
  drawRange(pen, height) {
    if (!this.range) return;
    const [left, right] = this.range.map(time => this.x(time));
    pen.fillStyle = `${themed("card")}b0`;
    pen.fillRect(0, 0, Math.max(left, 0), height);
    pen.fillRect(right, 0, Math.max(this.width - right, 0), height);
    pen.fillStyle = themed("accent");
    for (const x of [left, right - 1]) pen.fillRect(x, 0, 1, height);
  }

  /** @param {CanvasRenderingContext2D} pen @param {number} floor @param {string} date */
  drawAxis(pen, floor, date) {
    const [start, end] = this.bars.window, least = Math.max((end - start) / this.width * TICK_SPACE * (date ? 1.3 : 1), 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = (date && least > 1e9 ? CLOCK_STEPS.find(length => length >= least) : 0) ||
      power * ([1, 2, 5].find(times => times * power >= least) ?? 10);
    const offset = date ? Number(BigInt(date) % BigInt(step)) : 0;
    pen.fillStyle = themed("faint");
    pen.font = "11px system-ui, sans-serif";
    for (let time = Math.ceil((start + offset) / step) * step - offset; time < end; time += step) {
      const text = moment(time, step, date), x = Math.round(this.x(time));
      if (x + 5 + pen.measureText(text).width > this.width) break;
      pen.fillRect(x, floor + 3, 1, AXIS_HEIGHT - 6);
      pen.fillText(text, x + 5, floor + AXIS_HEIGHT / 2 + 1);
    }
  }

  draw() {
    const { content, bars, filled: [top, ...rest] } = this;
    if (!content || !top) return;
    const colours = LAYERS.map(themed), pen = penFor(this.canvas), floor = this.canvas.clientHeight - AXIS_HEIGHT;
    const scale = (floor - 4) / bars.peak([top]);
    this.drawBars(pen, top, colours, floor, scale);
    if (this.matched) this.drawBars(pen, this.matched, LAYERS.map(() => themed("match")), floor, scale);
    this.drawRange(pen, floor);
    this.drawAxis(pen, floor, content.date);

    // All tracks have one scale, but one of several threads is shrunk if it would overflow.
    const below = penFor(byId("tracks")), { tracks } = content;
    const peak = bars.peak(rest.filter((_, i) => tracks[i].isThread));
    rest.forEach((values, i) => this.drawBars(below, values, colours, (i + 1) * TRACK_HEIGHT - 1,
      (TRACK_HEIGHT - 3) / (tracks[i].isThread ? peak : Math.max(peak, bars.peak([values])))));
    this.drawRange(below, tracks.length * TRACK_HEIGHT);
  }
}
