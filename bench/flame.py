"""The size of a flame graph's page, and how fast Chromium opens and zooms it."""

import statistics
from functools import partial

from . import chromium, growth
from .measure import Bench, Pairs, Section, measure, verdict

STACKS = 100_000
MEGABYTES_TARGET, OPEN_TARGET, ZOOM_TARGET = 5, 2, 0.1
SHAPES = {
    "stacks": {"samples": STACKS, "functions": growth.UNIT_FUNCTIONS},
    # Each stack has a function of its own, and comes back all along the timeline.
    "long": {"samples": 20 * STACKS, "functions": STACKS},
}
# Zooms to the first box of each row, and out again. Gives the longest wait for the next picture.
ZOOMS = """const done = arguments[0], boxes = page.graph.rows.map(row => row[0].box);
(async () => {
  let longest = 0;
  for (const box of boxes.flatMap(box => [box, boxes[0]])) {
    const start = performance.now();
    page.zoom(box);
    await new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)));
    longest = Math.max(longest, performance.now() - start);
  }
  done(longest / 1000);
})()"""


def page_row(name: str, bench: Bench) -> list[str]:
    if not chromium.is_installed() and not Pairs.active:
        return [name, "skipped: chromium and chromedriver are not on PATH"]
    shape = {key: bench.scaled(size) for key, size in (SHAPES[name] | {"stacks": STACKS}).items()}
    recording, page = growth.generated(bench, shape), bench.scratch / "flame.html"
    cost = measure([bench.perch, "flame", "-i", recording, "-o", page], bench.runs)
    if Pairs.active:  # only perch's own time is compared
        return []
    megabytes = page.stat().st_size / 1e6
    opens, zooms = [], []
    with chromium.started() as driver:
        for _ in range(bench.runs):
            opens.append(chromium.load(driver, page))
            upright = driver.execute_async_script(ZOOMS)
            chromium.load(driver, page, "inverted=1")
            zooms.append(max(upright, driver.execute_async_script(ZOOMS)))
        samples = driver.execute_script("return page.sums.samples[0]")
    opening, zoom = statistics.median(opens), statistics.median(zooms)
    return [name, ", ".join(f"{size:,} {key}" for key, size in shape.items()),
            bench.same(samples, shape["samples"]), f"{cost.time}, {cost.memory}",
            f"{megabytes:.2f} MB: {verdict(megabytes < MEGABYTES_TARGET)}",
            f"{opening:.2f} s: {verdict(opening <= OPEN_TARGET)}",
            f"{1000 * zoom:.0f} ms: {verdict(zoom <= ZOOM_TARGET)}"]


SECTION = Section(
    "flame", "A flame graph's page in headless Chromium",
    ["recording", "holds", "samples, against those written", "`flame`",
     f"under {MEGABYTES_TARGET} MB", f"opens in {OPEN_TARGET} s",
     f"slowest zoom in {1000 * ZOOM_TARGET:.0f} ms"],
    {name: partial(page_row, name) for name in SHAPES},
    times_perch=True,
)
