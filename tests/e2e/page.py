"""flame's page in a browser: Chromium, and with LONG_TESTS also Firefox."""

import os
import sys
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

import firefox
from harness import ROOT, TIMEOUT

sys.path.append(str(ROOT))
from bench import chromium  # noqa: E402

BROWSERS = {"chromium": chromium} | ({"firefox": firefox} if os.environ.get("LONG_TESTS") else {})
# Only Chromium has a log.
NOTE_ERRORS = """window.onerror = window.onunhandledrejection =
                   error => { window.failure = String(error.reason ?? error); }"""


class Page:
    """Works the page as a user does. It looks inside only to learn where the boxes are drawn."""

    def __init__(self, driver, perch):
        self.driver, self.perch, self.run = driver, perch, driver.execute_script

    def open(self, recording, *words, fragment=""):
        self.perch("flame", "-i", recording, *words)
        self.load(fragment)

    def load(self, fragment=""):
        self.check()
        chromium.load(self.driver, Path("flame.html"), fragment)
        self.run(NOTE_ERRORS)

    def check(self):
        failure = self.run("const { failure } = window; delete window.failure; return failure")
        # That notice only says that a size which changed twice is reported a frame later.
        assert failure is None or failure.startswith("ResizeObserver loop"), failure

    def until(self, condition):
        WebDriverWait(self.driver, TIMEOUT, 0.02).until(lambda _: condition())

    def link(self):
        """The fragment, once the page has written it."""
        self.until(lambda: not self.run("return page.view.timer"))
        return self.driver.current_url.partition("#")[2]

    def reload(self):
        self.load(self.link())

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def act(self):
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.act().send_keys(*keys).perform()

    def status(self):
        return self["#status"].get_attribute("textContent")

    def cells(self, table):
        return self.run("""
            const body = document.getElementById(arguments[0]);
            while (body.lastChild?.textContent.startsWith("Show more")) body.lastChild.click();
            return [...body.rows].map(
                row => [...row.cells].map(cell => cell.textContent))""", table)

    def rows(self, table):
        """Shares by name, in the order shown."""
        rows = self.cells(table)
        count = 2 if table == "functions" else 1
        return {row[count]: [float(cell[:-1]) for cell in row[:count]] for row in rows}

    def choose(self, name):
        self.cells("functions")
        self.run("""return [...document.querySelectorAll("#functions button")]
                      .find(button => button.textContent === arguments[0])""", name).click()

    def lines(self):
        """The rows of the source: self, total, line and text, or a heading."""
        self.until(lambda: not self["#source"].get_attribute("aria-busy"))
        return self.cells("lines")

    def on_timeline(self, share, actions=None, y=20, canvas="#timeline"):
        """Moves the pointer to a share of its width."""
        actions, place = actions or self.act(), self[canvas].rect
        actions.w3c_actions.pointer_action.move_to_location(
            int(place["x"] + share * place["width"]), int(place["y"] + y))
        return actions

    def drag(self, first, last):
        self.on_timeline(last, self.on_timeline(first).click_and_hold()).release().perform()

    def boxes(self):
        """Each box's middle and width, by the names that lead to it."""
        return self.run("""
            const { graph, data } = page, { left, top } = graph.canvas.getBoundingClientRect();
            const path = box =>
              box.parent ? [...path(box.parent), data.functions[box.fn].name] : [];
            return Object.fromEntries(graph.rows.flat().map(({ box, x, width }) => [
              path(box).join(";"),
              [left + x + width / 2, top + graph.top(box.depth) - graph.scroller.scrollTop + 9,
               width / graph.canvas.clientWidth]]))""")

    def box(self, ending):
        (place,) = [place for path, place in self.boxes().items() if path.endswith(ending)]
        return place

    def hover(self, ending):
        actions = self.act()
        actions.w3c_actions.pointer_action.move_to_location(*map(int, self.box(ending)[:2]))
        return actions

    def click(self, ending):
        self.hover(ending).click().perform()

    def pixel(self, x, y):
        return tuple(self.run("""
            const canvas = page.graph.canvas, { left, top } = canvas.getBoundingClientRect();
            return [...canvas.getContext("2d")
              .getImageData(arguments[0] - left, arguments[1] - top, 1, 1).data]""", x, y))

    def colour(self, ending):
        """Of the pixel under a box's text."""
        x, y, _ = self.box(ending)
        return self.pixel(x, y + 7)


@pytest.fixture(scope="module", params=BROWSERS)
def driver(request):
    if not BROWSERS[request.param].is_installed():
        pytest.skip(f"{request.param} or its driver is not on PATH")
    with BROWSERS[request.param].started() as driver:
        yield driver


@pytest.fixture
def page(driver, perch):
    """An exception, or an attempt to load anything, fails the test."""
    yield (page := Page(driver, perch))
    page.check()
    log = driver.get_log("browser") if driver.name != "firefox" else []
    assert [entry for entry in log if entry["level"] == "SEVERE"] == []


def assert_as_report(page, recording, *words, event=0):
    table = page.perch.report(recording, "--sort", "symbol", "-g", "none", "--percentage",
                              "relative", *words)[event]
    names = [row["Symbol"][4:] for row in table.rows]
    expected = {name: [row["Self"], row["Children"]] for name, row in zip(names, table.rows)
                if not name.startswith("0x") and names.count(name) == 1}
    shown = page.rows("functions")
    assert len(expected) > 1 and {name: shown.get(name) for name in expected} == expected
