// The bars of the slices, among which a range is picked.

const AXIS_HEIGHT = 17;
const TICK_SPACE = 90;

class Timeline {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Data} data
   * @param {(range: Slices | null) => void} onPick
   */
  constructor(canvas, data, onPick) {
    this.canvas = canvas;
    this.data = data;
    this.onPick = onPick;
    this.slices = new Float64Array();
    // The part of each slice that a search matches.
    /** @type {Float64Array | undefined} */
    this.matched = undefined;
    /** @type {Slices | null} */
    this.range = null;

    canvas.onpointerdown = down => {
      const anchor = this.sliceAt(down);
      let hasMoved = false;
      canvas.setPointerCapture(down.pointerId);
      canvas.onpointermove = move => {
        const slice = this.sliceAt(move);
        hasMoved ||= Math.abs(move.clientX - down.clientX) > 2;
        if (hasMoved) this.show(this.slices, [Math.min(anchor, slice), Math.max(anchor, slice)]);
      };
      canvas.onpointerup = canvas.onpointercancel = () => {
        canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
        onPick(hasMoved ? this.range : null);
      };
    };
    canvas.onkeydown = event => this.press(event);
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  /** @param {MouseEvent} event */
  sliceAt({ clientX }) {
    const { left, width } = this.canvas.getBoundingClientRect(), count = this.slices.length;
    return Math.max(0, Math.min(count - 1, Math.floor((clientX - left) / width * count)));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], end = this.slices.length - 1;
    if (event.altKey || (!step && event.key !== "Escape")) return;
    event.preventDefault();
    if (!step) return this.onPick(null);
    if (!this.range) return this.onPick([0, Math.floor(end / 8)]);
    const [first, last] = this.range;
    const moved = event.shiftKey ? first : first + step;
    if (moved >= 0 && moved <= last + step && last + step <= end) this.onPick([moved, last + step]);
  }

  /** @param {Float64Array} slices @param {Slices | null} range */
  show(slices, range) {
    Object.assign(this, { slices, range });
    this.draw();
  }

  draw() {
    const pen = penFor(this.canvas), { clientWidth, clientHeight } = this.canvas, { slices } = this;
    const [bars, faint, tint, match] = ["bars", "faint", "tint", "match"].map(themed);
    const [first, last] = this.range ?? [0, slices.length - 1];
    const width = clientWidth / slices.length, floor = clientHeight - AXIS_HEIGHT;
    const scale = (floor - 6) / Math.max(...slices);
    pen.fillStyle = tint;
    if (this.range) pen.fillRect(first * width, 0, (last - first + 1) * width, clientHeight);
    for (const layer of [slices, this.matched]) {
      pen.fillStyle = layer === slices ? bars : match;
      layer?.forEach((period, slice) => {
        pen.globalAlpha = slice >= first && slice <= last ? 1 : 0.3;
        if (period) pen.fillRect(slice * width, floor, width - 1, -Math.max(period * scale, 1));
      });
    }
    pen.globalAlpha = 1;

    const pixel = this.data.sliceLength / width, power = 10 ** Math.floor(Math.log10(pixel * TICK_SPACE));
    const tick = power * ([1, 2, 5].find(times => times * power >= pixel * TICK_SPACE) ?? 10);
    pen.fillStyle = faint;
    pen.font = "11px system-ui, sans-serif";
    for (let time = 0; time / pixel < clientWidth - 40; time += tick) {
      if (time) pen.fillRect(Math.round(time / pixel), floor + 3, 1, AXIS_HEIGHT - 6);
      pen.fillText(time ? duration(time) : "0", time / pixel + 5, floor + AXIS_HEIGHT / 2 + 1);
    }
  }
}
