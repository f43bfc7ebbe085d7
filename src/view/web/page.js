// The controls and tables. The view lives in the URL's fragment: each control only changes that,
// and render() follows it. Names reach the page as text nodes, never as markup.

const TABLE_STEP = 30;
const THREAD_LIMIT = 1000;

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement & HTMLCanvasElement & HTMLDialogElement} */ (
    document.getElementById(id));
}

/** @param {string} tag @param {object} properties @param {(Node | string)[]} children */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} colour */
function swatch(colour) {
  return element("i", { style: `background: ${colour}` });
}

/** @param {number} count @param {string} noun */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Any letter case, or /a regular expression/. Null if it is invalid.
/** @param {string} search */
function matcher(search) {
  const pattern = /^\/(.+)\/$/.exec(search)?.[1];
  try {
    return pattern ? new RegExp(pattern) : new RegExp(search.replace(/[^\w\s]/g, "\\$&"), "i");
  } catch {
    return null;
  }
}

class Page {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.profile = new Profile(data);
    this.originPeriods = this.profile.originPeriods();
    this.view = new URLSearchParams();
    // What each part of the page was last made from.
    /** @type {Record<string, string>} */
    this.made = {};
    this.sums = new Sums(this.profile, [], null);
    /** @type {Sums | undefined} of the side of a comparison that is not drawn */
    this.other = undefined;
    this.boxes = new Boxes(this.sums, false);
    /** @type {boolean[] | null} */
    this.matches = null;
    this.graph = new Graph(byId("graph"), this.boxes, box => this.zoom(box),
      (box, pointer) => this.point(box, pointer));
    this.timeline = new Timeline(byId("timeline"), data,
      range => this.change({ range: range?.join("-") }));

    document.title = `${data.title} · perch flame`;
    byId("title").textContent = data.title;
    byId("quality").replaceChildren(...data.quality.map(line =>
      element("div", { className: line.startsWith(" ") ? "warning" : "" }, line)));
    const compares = data.oldScale > 0, steps = data.changeColours.length >> 1;
    byId("when").hidden = data.sliceCount < 2 || compares;
    byId("thread").hidden = compares;
    const kinds = new Set(data.functions.map(({ kind }) => kind));
    const legend = !compares ? data.kinds.filter((_, kind) => kinds.has(kind)) :
      ["less", "noise", "more"].map((name, i) => ({ name, colours: [data.changeColours[i * steps]] }));
    byId("legend").append(...legend.map(({ name, colours }) => element("li", {}, swatch(colours[0]), name)));
    data.events.forEach(({ name, samples }, value) => {
      const side = compares ? ["Old: ", "New: "][value] : "";
      if (samples) byId("event").append(element("option", { value }, side + name));
    });
    const states = new Set(["running", "waiting", ...data.origins.map(({ state }) => state)]);
    byId("state").append(new Option("running and waiting", ""),
      ...[...states].map((state, i) => new Option(i < 2 ? state : `waiting: ${state}`, state)));
    this.listen();
    this.render();
  }

  listen() {
    const search = byId("search");
    onhashchange = matchMedia("(prefers-color-scheme: dark)").onchange = () => this.render(true);
    for (const id of ["event", "thread", "state"])
      byId(id).onchange = () => this.change({ [id]: byId(id).value });
    byId("inverted").onclick = () => this.change({ inverted: this.boxes.inverted ? "" : "1", zoom: "" });
    byId("unzoom").onclick = () => this.change({ zoom: "" });
    byId("whole-time").onclick = () => this.change({ range: "" });
    byId("theme").onclick = () => this.change({ theme: this.isDark() ? "light" : "dark" });
    byId("help").onclick = () => byId("keys").showModal();
    search.oninput = () => this.change({ search: search.value }, this.view.has("search"));
    for (const heading of document.querySelectorAll("th")) {
      const { sort } = heading.dataset;
      if (sort) heading.onclick = () => this.change({ sort: this.sort() === sort ? `-${sort}` : sort });
    }
    onkeydown = event => {
      const shortcut = { i: "inverted", t: "theme", "?": "help", Escape: "unzoom" }[event.key];
      if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target === search) {
        if (event.key === "Enter") byId("graph").focus();
      } else if (event.key === "/") {
        event.preventDefault();
        search.focus();
        search.select();
      } else if (shortcut && !byId("keys").open && !(event.target instanceof HTMLSelectElement)) {
        byId(shortcut).click();
      }
    };
  }

  /** @param {Record<string, string | undefined>} changes an empty one restores the default */
  change(changes, replaces = false) {
    const before = String(this.view);
    for (const [key, value] of Object.entries(changes))
      if (value) this.view.set(key, value);
      else this.view.delete(key);
    if (String(this.view) !== before)
      history[replaces ? "replaceState" : "pushState"](null, "", `#${this.view}`);
    this.render();
  }

  // The whole numbers under a key.
  /** @param {string} key */
  numbers(key) {
    return (this.view.get(key)?.match(/\d+/g) ?? []).map(Number);
  }

  event() {
    const [event] = this.numbers("event");
    return this.data.events[event]?.samples ? event : this.data.event;
  }

  /** @returns {Slices | null} */
  range() {
    const [first, last] = this.numbers("range");
    return first <= last && last < this.data.sliceCount ? [first, last] : null;
  }

  sort() {
    return /^-?(self|total|name|module)$/.exec(this.view.get("sort") ?? "")?.[0] ?? "self";
  }

  isDark() {
    const theme = this.view.get("theme");
    return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  }

  // Whether a part has to be made anew.
  /** @param {string} part @param {string[]} keys of the view */
  isStale(part, ...keys) {
    const before = this.made[part];
    this.made[part] = JSON.stringify(keys.map(key => this.view.get(key)));
    return this.made[part] !== before;
  }

  render(redraws = false) {
    const selection = ["event", "thread", "state", "range"];
    this.view = new URLSearchParams(location.hash.slice(1));
    document.documentElement.classList.toggle("dark", this.isDark());
    if (this.isStale("threads", "event", "thread")) this.listThreads();
    if (this.isStale("sums", ...selection)) this.select();
    if (this.isStale("boxes", ...selection, "inverted"))
      this.boxes = new Boxes(this.sums, this.view.has("inverted"), this.other, !this.event());
    if (this.isStale("matches", ...selection, "search")) this.search();
    if (this.isStale("table", ...selection, "search", "sort")) this.listFunctions();
    if (this.isStale("relatives", ...selection, "sort", "search", "function")) this.listRelatives();

    const zoomed = this.boxes.find(this.numbers("zoom"));
    byId("inverted").setAttribute("aria-pressed", String(this.boxes.inverted));
    byId("unzoom").hidden = !zoomed.parent;
    if (this.isStale("timeline", ...selection, "search", "theme") || redraws)
      this.timeline.show(this.sums.slices, this.range());
    this.graph.show(this.boxes, zoomed, this.matches);
    this.point(undefined);
  }

  listThreads() {
    const event = this.event(), chosen = this.view.get("thread") ?? "";
    /** @type {Map<string, {period: number, names: Set<string>}>} */
    const threads = new Map();
    let whole = 0;
    this.data.origins.forEach((origin, i) => {
      if (origin.event !== event && origin.part !== event) return;
      const thread = threads.get(String(origin.tid)) ?? { period: 0, names: new Set() };
      threads.set(String(origin.tid), thread);
      thread.names.add(origin.comm);
      thread.period += this.originPeriods[i];
      whole += this.originPeriods[i];
    });
    const options = [...threads].sort((a, b) => b[1].period - a[1].period)
      .filter(([tid], rank) => rank < THREAD_LIMIT || tid === chosen)
      .map(([tid, { period, names }]) =>
        new Option(`${[...names].join(", ")} ${tid} · ${percent(period, whole)}`, tid));
    if (chosen && !threads.has(chosen)) options.push(new Option(`${chosen} · no samples`, chosen));
    byId("thread").replaceChildren(new Option(`All threads (${threads.size})`, ""), ...options);
    // A fleet's samples have no thread ids.
    Object.assign(byId("thread"), { value: chosen, hidden: this.data.origins.every(at => !at.tid) });
    byId("event").value = String(event);
  }

  select() {
    const { data } = this, event = this.event(), range = this.range(), tid = this.view.get("thread");
    const { covered, isWall } = data.events[event], state = (isWall && this.view.get("state")) || "";
    const origins = data.origins.map(at => (at.event === event || at.part === event) &&
      (!tid || String(at.tid) === tid) &&
      (!state || state === at.state || (state === "waiting" && at.state !== "running")));
    Object.assign(byId("state"), { value: state, hidden: !isWall || data.oldScale > 0 });
    if (data.oldScale) this.other = new Sums(this.profile, origins.map(is => !is), range);
    this.sums = new Sums(this.profile, origins, range);
    const { whole, samples } = this.sums;
    const parts = [this.amount(samples[0], whole)];
    if (whole < covered) parts.push(`${percent(whole, covered)} of the recording`);
    const ends = range ? [range[0], range[1] + 1].map(slice => slice * data.sliceLength) : [];
    if (range) parts.push(`from ${ends.map(duration).join(" to ")}`);
    const times = ends.map(end => BigInt(data.start) + BigInt(end));
    const flags = data.isDated ?
      times.map((time, i) => `${["--since", "--until"][i]} @${time / 1000000000n}`).join(" ") :
      `--time ${times.map((time, i) => String(time - BigInt(i)).padStart(10, "0").replace(/\d{9}$/, ".$&"))}`;
    byId("summary").textContent = parts.join(" · ");
    byId("summary").title = range ? flags : "";
    byId("whole-time").hidden = !range;
  }

  /** @param {number} samples @param {number} period */
  amount(samples, period) {
    const { isTime, isWall } = this.data.events[this.event()];
    if (isWall) return duration(period);
    return `${counted(samples, "sample")} · ${isTime ? duration(period) : counted(period, "event")}`;
  }

  search() {
    const search = this.view.get("search") ?? "", pattern = matcher(search), { sums } = this;
    this.matches = search && pattern ? this.data.functions.map(at => pattern.test(at.name)) : null;
    byId("search").value = search;
    const matching = this.matches && sums.matching(this.matches);
    byId("matched").textContent =
      pattern ? matching && `${percent(matching.whole, sums.whole)} matched` : "invalid";
    this.timeline.matched = matching?.slices;
  }

  /** @param {Box} box */
  zoom(box) {
    const zoom = lineage(box).map(({ fn }) => fn).join(".");
    this.change({ zoom, function: box.parent ? String(box.fn) : "" });
  }

  // Describes a box, or else the zoomed one.
  /** @param {Box | undefined} box @param {MouseEvent} [pointer] */
  point(box, pointer) {
    const { fn, period, samples } = box ?? this.graph.zoomed, tip = byId("tip");
    const { name, module } = this.data.functions[fn] ?? { name: "all" };
    const figures = [percent(period, this.sums.whole), this.amount(samples, period),
      this.boxes.change(box ?? this.graph.zoomed)?.text, fn !== NONE && this.profile.kind(fn), module]
      .filter(Boolean).join(" · ");
    byId("status").textContent = samples ? `${name} · ${figures}` : "No samples are selected.";
    tip.hidden = !box || !pointer;
    if (!pointer) return;
    tip.replaceChildren(element("b", {}, name), figures);
    tip.style.left = "0";
    tip.style.top = `${Math.min(pointer.clientY + 18, innerHeight - tip.offsetHeight)}px`;
    tip.style.left = `${Math.min(pointer.clientX + 12, innerWidth - tip.offsetWidth - 8)}px`;
  }

  /**
   * Fills a table, a step at a time. Only one of its rows is a tab stop; the arrow keys do the rest.
   * @param {string} id @param {number[]} order the functions @param {Float64Array[]} columns
   */
  fill(id, order, columns, limit = TABLE_STEP) {
    const body = byId(id), hadFocus = body.contains(document.activeElement);
    const rows = order.slice(0, limit).map((fn, i) => {
      const { name, module } = this.data.functions[fn], { whole } = this.sums;
      const inlined = this.profile.kind(fn) === "inlined" ? " (inlined)" : "";
      const shares = columns.map(periods => element("td",
        { className: "share", style: `--share: ${periods[fn] / whole}` }, percent(periods[fn], whole)));
      const row = element("tr", { onclick: () => this.change({ function: String(fn) }) }, ...shares,
        element("td", { className: "name", title: name }, swatch(this.profile.colour(fn)),
          element("button", { tabIndex: i ? -1 : 0, value: fn }, name + inlined)));
      if (id === "functions") row.append(element("td", { className: "module" }, module));
      return row;
    });
    if (order.length > limit)
      rows.push(element("tr", { onclick: () => this.fill(id, order, columns, limit * 4) },
        element("td", { colSpan: columns.length }), element("td", { className: "name" },
          element("button", { tabIndex: -1 }, `Show more of ${counted(order.length, "function")}`))));
    body.replaceChildren(...rows);
    const buttons = [...body.querySelectorAll("button")];
    if (hadFocus) buttons[limit > TABLE_STEP ? limit / 4 : 0]?.focus();
    body.onkeydown = event => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      buttons[buttons.findIndex(button => button === event.target) + step]?.focus();
    };
  }

  // The functions that have a period, by name.
  /** @param {Float64Array} periods */
  present(periods) {
    const found = [];
    for (let fn = 0; fn < periods.length; fn++) if (periods[fn]) found.push(fn);
    return found;
  }

  listFunctions() {
    const { self, total } = this.sums, { functions } = this.data, sort = this.sort();
    const key = sort.replace("-", ""), isReversed = key !== sort;
    /** @type {Record<string, (a: number, b: number) => number>} */
    const orders = {
      self: (a, b) => self[b] - self[a] || total[b] - total[a],
      total: (a, b) => total[b] - total[a] || self[b] - self[a],
      name: (a, b) => a - b,
      module: (a, b) => Number(functions[a].module > functions[b].module) -
        Number(functions[a].module < functions[b].module) || self[b] - self[a],
    };
    const order = this.present(total)
      .filter(fn => this.profile.kind(fn) !== "thread" && (this.matches?.[fn] ?? true)).sort(orders[key]);
    this.fill("functions", isReversed ? order.reverse() : order, [self, total]);
    const descends = isReversed !== (key === "self" || key === "total");
    for (const heading of document.querySelectorAll("th"))
      if (heading.dataset.sort === key) heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
      else heading.removeAttribute("aria-sort");
  }

  /** The callers and callees of the chosen function, or else of the table's first. */
  listRelatives() {
    const buttons = byId("functions").querySelectorAll("button");
    const [chosen = Number(buttons[0]?.value)] = this.numbers("function");
    const name = this.data.functions[chosen]?.name;
    for (const label of document.querySelectorAll(".chosen")) label.textContent = name ? `of ${name}` : "";
    for (const button of buttons)
      if (button.value === String(chosen)) button.closest("tr")?.setAttribute("aria-current", "true");
      else button.closest("tr")?.removeAttribute("aria-current");
    for (const id of /** @type {const} */ (["callers", "callees"])) {
      const periods = this.sums[id](chosen);
      this.fill(id, this.present(periods).sort((a, b) => periods[b] - periods[a]), [periods]);
    }
  }
}

/** @type {Page} */
let page;

unpack(byId("profile").textContent ?? "").then(data => page = new Page(data))
  .catch(error => byId("quality").textContent = `This page is damaged, or the browser is too old: ${error}`)
  .finally(() => document.body.removeAttribute("aria-busy"));
