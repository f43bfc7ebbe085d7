// Joins the parts of the page. Whenever the view changes, render() remakes those that depend on it.
import { Boxes, lineage } from "./boxes.js";
import { Chart } from "./chart.js";
import { Controls, UNZOOMED } from "./controls.js";
import { NONE, kindOf, shareWithoutCallers, unpack } from "./data.js";
import { byId, element, tip } from "./dom.js";
import { amount, duration, moment, percent } from "./format.js";
import { Graph } from "./graph.js";
import { Lists } from "./lists.js";
import { isReferredTo, label, matching, reference, resolve } from "./names.js";
import { SELECTION, STEPS, Selection } from "./selection.js";
import { Source } from "./source.js";
import { Timeline } from "./timeline.js";
import { listTracks } from "./tracks.js";
import { View } from "./view.js";

/** @typedef {import("./boxes.js").Box} Box */

// The recorder warns from the same share.
const SHARE_THAT_MATTERS = 0.01;

class Page {
  /** @param {import("./data.js").Data} data */
  constructor(data) {
    this.data = data;
    this.withoutCallers = data.events.map(({ isWall, isOffCpu }, event) =>
      isWall || isOffCpu ? shareWithoutCallers(data, event) : 0);
    const view = this.view = new View(() => this.render());
    const selection = this.selection = new Selection(data, view);
    byId("source").hidden = byId("source-tab").hidden = !data.files.length && !data.listings.length;
    this.controls = new Controls(selection);
    selection.update();
    this.boxes = new Boxes(selection.sums, false);
    /** The sums of the lists. */
    this.listed = selection.sides;
    /** The function that the lists are about, or NONE. */
    this.chosen = NONE;
    /** @type {boolean[] | null} */
    this.matches = null;
    /** @type {Uint8Array | null} for each node, whether its stack has a match */
    this.holds = null;
    /** @type {{boxes: Box[], at: number} | null} the matches that are stepped through */
    this.tour = null;
    this.graph = new Graph(byId("graph"), this.boxes, box => this.zoom(box), (box, pointer) => this.point(box, pointer));
    this.timeline = new Timeline(data, view);
    this.lists = new Lists(data, view, fn => this.choose(fn));
    this.source = new Source(selection.recorded, () => this.showSource());
    for (const step of Object.keys(STEPS)) byId(step).onclick = () => this.reshape(step);
    byId("next").onclick = () => this.step(1);
    byId("previous").onclick = () => this.step(-1);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => {
      this.render();
      this.timeline.draw();
    };
    this.render();
  }

  get sums() {
    return this.selection.sums;
  }

  render() {
    const { view, selection } = this, zoom = ["inverted", "at", "zoom"];
    const listed = [...SELECTION, "follow", ...view.get("follow") ? zoom : []];
    selection.update();
    this.controls.show();
    if (view.isStale("boxes", ...SELECTION, "inverted", "clock")) this.makeBoxes();
    if (view.isStale("matches", ...SELECTION, "inverted", "clock", "search")) this.search();
    const zoomed = this.zoomedBox(), named = this.namedFunction();
    const follows = !!view.get("follow") && !!zoomed.parent;
    if (view.isStale("listed", ...listed))
      this.listed = follows ? selection.sides.map(sums => sums.within(this.boxes.leavesOf(zoomed))) : selection.sides;
    if (view.isStale("functions", ...listed, "search", "sort", "children"))
      this.lists.showFunctions(this.listed, this.sums.whole, this.matches);
    this.chosen = named === NONE ? this.lists.first : named;
    if (view.isStale("chosen", ...listed, "search", "sort", "children", "fn", "function", "instructions", "tab"))
      this.showChosen();
    byId("scope").textContent = !zoomed.parent ? "" : follows ? "In the zoomed box" : "Not only the zoomed box";
    byId("unzoom").hidden = !zoomed.parent;
    this.showNotices(zoomed, named);
    if (selection.hasTime) this.showTimeline();
    this.graph.show(this.boxes, zoomed, this.matches, named);
    this.point(undefined);
  }

  makeBoxes() {
    const { selection, sums } = this, other = selection.sides.find(side => side !== sums);
    this.boxes = selection.isChart() ? new Chart(sums, selection.range() ?? selection.window(), this.controls.date()) :
      new Boxes(sums, !!this.view.get("inverted"), other, !selection.event());
  }

  /** Links of the first release have `zoom` and `function`, which hold numbers. */
  zoomedBox() {
    const { view, boxes, data } = this;
    if (boxes instanceof Chart) return boxes.root;
    if (view.get("zoom")) return boxes.find(view.numbers("zoom"));
    return boxes.find(view.list("at"), (fn, text) => isReferredTo(data, fn, text));
  }

  namedFunction() {
    const [number] = this.view.numbers("function");
    if (this.data.functions[number]) return number;
    return this.view.get("fn") ? resolve(this.data, this.view.get("fn")) : NONE;
  }

  /**
   * Says which parts of a link could not be followed, and when figures mislead.
   * @param {Box} zoomed @param {number} named
   */
  showNotices(zoomed, named) {
    const { view, selection } = this, missing = view.list("at")[zoomed.depth], event = view.get("event");
    const { name, isOffCpu, sumInterval } = this.data.events[selection.event()];
    const withoutCallers = this.withoutCallers[selection.event()];
    const notices = [
      (view.get("zoom") || view.get("function")) &&
        "This link gives functions by their numbers. On a page of another recording, those are other functions.",
      missing !== undefined && `The graph has no ${missing} at the place to zoom to, so it is zoomed only that far.`,
      view.get("fn") && named === NONE && `This profile has no function ${view.get("fn")}.`,
      event && ![name, String(selection.event())].includes(event) &&
        `This profile has no event ${event}.`,
      (view.get("time") || view.get("range")) && !selection.range() && "This profile does not have that range of time.",
      selection.hasTime && !!isOffCpu && !sumInterval && !this.data.isDated &&
        "This recording has lost the times of waits shorter than --off-cpu-thresh, so the timeline and its ranges misplace them. Record again with this perch.",
      withoutCallers >= SHARE_THAT_MATTERS &&
        `${(100 * withoutCallers).toFixed(1)}% of ${name} is counted without callers, so functions have less than their time. Record as root, or with a higher -F.`,
      ...selection.steps.map(({ text, fn }) => fn === NONE && `This profile has nothing for the step "${text}".`),
    ];
    byId("notices").replaceChildren(...notices.flatMap(text => text ? element("div", { className: "warning" }, text) : []));
  }

  showTimeline() {
    const { view, selection, holds } = this, { leaves } = selection.stacks;
    this.timeline.range = selection.range();
    const keys = SELECTION.filter(key => key !== "time" && key !== "range");
    if (view.isStale("tracks", ...keys, "search", "idle", "clock"))
      this.timeline.show({
        event: this.data.events[selection.event()], chosen: selection.thread, origins: selection.origins,
        tracks: listTracks(selection.threads, !!view.get("idle")), window: selection.window(),
        date: this.controls.date(), isShown: cell => leaves[cell] !== NONE,
        isMatch: holds && (cell => holds[leaves[cell]] === 1),
      });
    if (view.isStale("timeline", "time", "range", "theme")) this.timeline.draw();
  }

  showChosen() {
    const { chosen, data } = this, isFunction = chosen !== NONE && kindOf(data, chosen) !== "thread";
    byId("chosen").textContent = byId("chosen").title = data.functions[chosen]?.name ?? "";
    for (const step of ["copy-name", "focus", "drop"]) byId(step).disabled = chosen === NONE;
    for (const step of ["merge", "recursion"]) byId(step).disabled = !isFunction;
    byId("library").disabled = !data.functions[chosen]?.module;
    this.lists.showRelatives(this.listed, this.sums.whole, chosen);
    this.showSource();
  }

  showSource() {
    if (!byId("source").hidden)
      this.source.show(this.listed[0], this.sums.whole, this.chosen, !!this.view.get("instructions"));
  }

  search() {
    const search = this.view.get("search").trim(), { sums } = this;
    const matches = this.matches = search ? matching(this.data, search) : null;
    const holds = this.holds = matches && sums.holding(matches);
    const period = holds ? sums.ending.periods.reduce((sum, part, node) => sum + part * holds[node], 0) : 0;
    this.tour = null;
    byId("matched").textContent =
      !search ? "" : !matches ? "invalid" : period ? `${percent(period, sums.whole)} matched` : "no match";
    byId("next").hidden = byId("previous").hidden = !period;
  }

  /**
   * Goes to the next match, or to the one before.
   * @param {number} direction
   */
  step(direction) {
    const { matches } = this;
    const tour = this.tour ??= { boxes: matches ? this.boxes.places(fn => matches[fn]) : [], at: -(direction > 0) };
    if (!tour.boxes.length) return;
    tour.at = (tour.at + direction + tour.boxes.length) % tour.boxes.length;
    const box = tour.boxes[tour.at];
    const frame = this.boxes instanceof Chart ? {} : this.zoomTo(this.graph.frameFor(box));
    this.view.change({ ...frame, ...this.naming(box.fn) }, "stepping");
    this.graph.reveal(box);
    this.point(box);
    byId("stop").textContent = `Match ${tour.at + 1} of ${tour.boxes.length}`;
  }

  /** @param {number} fn */
  naming(fn) {
    return { fn: fn === NONE ? "" : reference(this.data, fn), function: "" };
  }

  /** @param {Box} box */
  zoomTo(box) {
    return { at: lineage(box).map(({ fn }) => reference(this.data, fn)), zoom: "" };
  }

  /**
   * A chart is zoomed by its range.
   * @param {Box} box
   */
  zoom(box) {
    if (!(this.boxes instanceof Chart)) return this.view.change({ ...this.zoomTo(box), ...this.naming(box.fn) });
    const range = box.parent ? this.timeline.snapped(box.left, box.left + box.size).join("-") : "";
    this.view.change({ time: range, range: "", ...this.naming(box.fn) });
  }

  /** @param {number} fn */
  choose(fn) {
    this.view.change(this.naming(fn));
    const [widest] = this.boxes.places(other => other === fn, 1);
    if (widest && this.graph.frameFor(widest) === this.graph.zoomed) this.graph.scrollToBox(widest);
  }

  /** @param {string} step */
  reshape(step) {
    const { data, chosen, view } = this;
    const shape = `${step}:${step === "library" ? data.functions[chosen].module : reference(data, chosen)}`;
    const isGone = step === "drop" || step === "merge" || step === "library";
    view.change({ shape: [...new Set([...view.list("shape"), shape])], ...UNZOOMED, ...this.naming(isGone ? NONE : chosen) });
  }

  /**
   * Describes a box, or else the zoomed one.
   * @param {Box | undefined} pointed @param {MouseEvent} [pointer]
   */
  point(pointed, pointer) {
    const box = pointed ?? this.graph.zoomed, { fn, period, samples } = box, { data, boxes } = this;
    const { name, module } = data.functions[fn] ?? { name: "all" };
    const figures = [
      percent(period, this.sums.whole), amount(data.events[this.selection.event()], samples, period),
      boxes instanceof Chart && `${duration(box.size)} from ${moment(box.left, box.size / 10, this.controls.date())}`,
      boxes.change(box)?.text, fn !== NONE && kindOf(data, fn), module,
    ].filter(Boolean).join(" · ");
    const isEmpty = !period && !samples;
    byId("stop").textContent = "";
    byId("pointed").textContent = isEmpty ? "" : fn === NONE ? name : label(data, fn);
    byId("figures").textContent = isEmpty ? "No samples are selected." : ` · ${figures}`;
    tip(pointed && pointer, name, figures);
  }
}

// The element `end` comes after the profile.
try {
  if (byId("end")) {
    // Tests and benchmarks look at it.
    Object.assign(globalThis, { page: new Page(await unpack(byId("profile").textContent ?? "")) });
    byId("problem").remove();
  } else {
    byId("problem").textContent = "This file is cut off. Copy it again, or draw it again with perch flame.";
  }
} catch (error) {
  byId("problem").textContent = `This page is damaged, or the browser is too old: ${error instanceof Error ? error.message : error}.`;
}
document.body.removeAttribute("aria-busy");
