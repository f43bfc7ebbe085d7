"""perch flame: the page and the SVG, against report and recordings of known content."""

import os
import re
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from harness import start
from page import assert_as_report, driver, page  # noqa: F401
from perfdata import CONTEXT_KERNEL, CONTEXT_USER, KERNEL, UNWOUND, USUAL, Event, Field, Recording
from recording import either_user

# flake8: noqa: F811

DWARF = ("--call-graph", "dwarf,2048")
EVIL = "</script><img src=x>"
NAMES = ["main", "early", "late", EVIL, "<!--'\"&\\ é漢\uffff\x1b"]
SECOND = 10**9
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def made(new_folder):
    """Two events and threads in generated code. `early` runs for 2 s, and then `late` for 2 s."""
    pid = 5_000_000 + os.getpid()
    names = Path(f"/tmp/perf-{pid}.map")
    names.write_text("".join(f"{0x1000 + 16 * i:x} 10 {name}\n" for i, name in enumerate(NAMES)))
    main, early, late, evil, odd = (0x1004 + 16 * i for i in range(len(NAMES)))
    clock, misses = (Event(name, config=config, fields=USUAL | Field.CALLCHAIN, max_stack=UNWOUND)
                     for name, config in [("cpu-clock", 0), ("misses", 2)])
    data = Recording(clock, misses)
    data.comm(pid, "first")
    data.comm(pid, "<b>second", tid=pid + 1)
    data.mmap2(pid, 0x1000, 0x1000, "//anon")
    for i in range(4000):
        def sample(*stack, event=clock, **fields):
            fields = dict(pid=pid, time=100 * SECOND + i * 10**6, ip=stack[0], period=1000 + i % 7,
                          chain=[CONTEXT_USER, *stack]) | fields
            data.sample(event, **fields)

        sample(early if i < 2000 else late, main)
        if i % 10 == 0:
            sample(evil, odd, evil, main, tid=pid + 1)
            sample(late, CONTEXT_USER)
            sample(2**63, misc=KERNEL, chain=[CONTEXT_KERNEL, 2**63, CONTEXT_USER, main])
            sample(odd, main, ip=late, event=misses)  # its stack was taken a moment later
    sample(early, main, time=2**64 - 2**32)  # as perf dates the time spent off the CPU
    path = new_folder() / "made.data"
    path.write_bytes(data.file())
    path.with_suffix(".pipe").write_bytes(data.pipe())
    yield path
    names.unlink()


def test_the_page_starts_with_all_kinds_of_core_and_offers_each(page):
    data = Recording(*(Event(name, type=0, fields=USUAL | Field.CALLCHAIN)
                       for name in ("faults", "cpu_atom/cycles/", "cpu_core/cycles/")))
    for time, event in enumerate([0] * 25 + [1] * 10 + [2] * 20, 1):
        data.sample(data.events[event], time=time, ip=0x1000, chain=[CONTEXT_USER, 0x1000])
    Path("hybrid.data").write_bytes(data.file())
    page.open("hybrid.data")
    menu = Select(page["#event"])
    assert menu.first_selected_option.text == "cpu_atom/cycles/ + cpu_core/cycles/"
    assert page["#summary"].text.startswith("30 samples") and len(menu.options) == 4
    for name, samples in ("cpu_atom/cycles/", 10), ("cpu_core/cycles/", 20), ("faults", 25):
        menu.select_by_visible_text(name)
        assert page["#summary"].text.startswith(f"{samples} samples")


def test_a_comparison_judges_noise_by_the_heavy_samples(page):
    for name, heavy in ("old", 50), ("new", 65), ("double", 130):
        data = Recording(Event("cycles", type=0))
        data.comm(1, "app")
        for time, period in enumerate([10**6] * heavy + [10] * 3000, 1):
            data.sample(time=time, ip=0x1000, period=period)
        Path(name).write_bytes(data.file())
    for name, text in ("new", "+30%, noise"), ("double", "+160%"):
        page.perch("flame", "--diff", "old", name)
        page.load()
        assert page.run("""const { boxes } = page;
                           return boxes.change(boxes.children(boxes.root)[0]).text""") == text


def svg_shares(path):
    """The percentage of each name's widest box, by its tooltip and checked by its width."""
    shares = {}
    for box in ElementTree.parse(path).iter(f"{SVG}g"):
        name, share = re.fullmatch(r"(.*) \(\d+ samples?, (.*)%\)", box[0].text).groups()
        assert float(box[1].get("width")) == pytest.approx(11.76 * float(share), abs=1.1)
        shares[name] = max(float(share), shares.get(name, 0))
    return shares


@pytest.mark.parametrize("options, words", [
    (DWARF, ()), (("-g",), ("--no-inline", "--comms", "faults,child", "--max-stack", "3")),
], ids=["inlined", "filtered"])
def test_the_table_and_the_quality_lines_are_those_of_report(page, perch, faults, options, words):
    page.open(faults(*options), *words)
    assert_as_report(page, faults(*options), *words)
    quality = perch("report", "--stdio", "-i", faults(*options), *words).stdout.split("#\n")[0]
    assert page["#quality"].text.split() == quality.replace("#", "").split()


def test_a_click_zooms_and_shows_callers_and_callees(page, perch, faults):
    page.open(faults(*DWARF))
    whole = perch.report(faults(*DWARF))[0].period

    def share(count):
        return [pytest.approx(100 * count / whole, abs=0.2)]

    assert [100 * page.box(";main;right")[2]] == share(300)
    page.click(";main;right")
    assert page.box(";right;touch")[2] == pytest.approx(2 / 3, abs=0.01)
    assert not any("left" in path for path in page.boxes())
    assert page.status().startswith("right · ") and "300 samples" in page.status()
    assert page.rows("callees") == {"touch": share(200), "poke (inlined)": share(100)}
    page.click(";right;touch")
    assert page.rows("callers") == {"left": share(400), "right": share(200), "recurse": share(150),
                                    "worker": share(80), "child": share(40)}
    page["#unzoom"].click()
    page.click(";main;recurse")
    assert page.rows("callers") == {"main": share(150), "recurse": share(150)}
    page["#inverted"].click()
    assert [100 * page.box("poke;touch;left")[2]] == share(400)
    assert page.box("poke;touch;left")[1] < page.box("poke;touch;left;main")[1]


def test_search_counts_each_stack_once_and_the_table_sorts(page, perch, faults):
    page.open(faults(*DWARF))
    table = perch.report(faults(*DWARF), "--sort", "symbol", "-g", "none")[0]
    plain = page.colour(";main;recurse")
    page["#search"].send_keys("RECUR")
    assert page["#matched"].text == f"{table.symbol('recurse')['Children']:.2f}% matched"
    assert list(page.rows("functions")) == ["recurse"] and page.colour(";main;recurse") != plain
    page["#search"].send_keys(Keys.BACKSPACE * 5, "/^(left|main|touch)$(/")
    assert page["#matched"].text == "invalid"
    page["#search"].send_keys(Keys.BACKSPACE * 2, "/")
    for heading, order in [("self", "main touch left"), ("name", "left main touch"),
                           ("name", "touch main left"), ("total", "main touch left")]:
        if heading != "self":
            page[f"[data-sort={heading}] button"].click()
        assert list(page.rows("functions")) == order.split()


def test_threads_events_and_ranges_are_those_of_reports_filters(page, made):
    page.open(made)
    assert_as_report(page, made)
    Select(page["#thread"]).select_by_index(2)
    assert_as_report(page, made, "--tid", page["#thread"].get_attribute("value"))
    Select(page["#thread"]).select_by_index(0)
    page.drag(0.28, 0.58)
    times = page["#flags"].text.split()
    assert [float(time) for time in times[1].split(",")] == pytest.approx([101.1, 102.3], abs=0.1)
    assert_as_report(page, made, *times)
    Select(page["#event"]).select_by_visible_text("misses")
    assert_as_report(page, made, *times, event=1)


def test_several_recordings_are_merged_and_keep_their_times(page, perch, made, faults):
    page.open(made)
    alone = page.rows("functions")
    page.open(made, "-i", made.with_suffix(".pipe"))
    assert page.rows("functions") == alone and page["#title"].text == "made.data and 1 more"
    assert page["#summary"].text.startswith("10,402 samples")
    page.open(made, "-i", made, fragment="range=0-50")
    assert_as_report(page, made, *page["#flags"].text.split())
    assert "no such event" in perch.fails("flame", "-i", made, "-i", faults(*DWARF))


def test_running_and_waiting_can_be_shown_apart(page, perch, truth):
    perch("record", "--wall", truth(), "wait")
    page.open("perf.data")
    assert_as_report(page, "perf.data")
    assert any(re.search(r";napping;.*\[wait:sleep\]$", path) for path in page.boxes())
    for state, function in ("waiting", "napping"), ("running", "working"):
        Select(page["#state"]).select_by_visible_text(state)
        assert_as_report(page, "perf.data", "--state", state)
        assert function in page.rows("functions")
    assert not any("[wait:" in path for path in page.boxes())


def test_the_keyboard_does_it_all_and_the_fragment_keeps_the_view(page, made):
    def view():
        return [page.boxes(), page.rows("functions"), page.rows("callers"), page["body"].text,
                page["body"].value_of_css_property("background-color")]

    page.open(made)
    first = view()
    page.press("t", "/", "a", Keys.ESCAPE, Keys.UP, Keys.RIGHT, Keys.UP, Keys.ENTER)
    assert page.status().startswith("main · ") and page.box("first;main")[2] == 1
    page.press(Keys.BACKSPACE)
    assert page.status().startswith("first · ")
    page.press(Keys.ESCAPE, "i", Keys.DOWN, Keys.ENTER)
    assert page.status().startswith("late · ")
    page["#timeline"].send_keys(Keys.RIGHT, Keys.RIGHT, Keys.SHIFT, Keys.RIGHT)
    assert page["#range"].text.startswith("532.2 ms, from 31.3")
    page["#functions button"].send_keys(Keys.DOWN, Keys.ENTER)
    assert page["#chosen"].text == list(page.rows("functions"))[1]
    last = view()
    assert all(before != after for before, after in zip(first, last))
    page.reload()
    assert view() == last
    page.press("t")
    page.driver.back()
    page.until(lambda: view() == last)
    page.press("?")
    assert "zoom" in page["dialog"].text


def test_names_stay_text_and_a_bad_fragment_does_no_harm(page, made):
    page.open(made, fragment="zoom=7.99999&range=9-999&event=7&sort=x&function=999&theme=<b>")
    page.hover(f"main;{EVIL}").perform()
    assert page["#tip b"].text == EVIL
    page.click(f"main;{EVIL}")
    assert page["#chosen"].text == EVIL
    assert {EVIL, NAMES[-1].replace("\x1b", "\\x1b")} < set(page.rows("functions"))
    assert "<b>second" in page["#thread"].text
    assert page.run("return document.querySelectorAll('img, select b').length") == 0
    page.open(made, fragment="thread=<img src=x>")
    assert "No samples" in page.status()


def test_each_kind_of_frame_has_its_colour(page, made, faults):
    page.open(made)
    colours = [page.colour(name) for name in ("main;early", "[truncated]", "[unknown]")]
    assert page["#legend"].text.split() == ["kernel", "JIT", "truncated", "thread"]
    page.open(faults(*DWARF))
    colours += [page.colour(name) for name in ("main;left", "left;touch;poke")]
    assert all(sum(abs(x - y) for x, y in zip(a, b)) > 50
               for i, a in enumerate(colours) for b in colours[:i])


@pytest.mark.parametrize("fragment", ["", "inverted=1"])
def test_a_sliver_is_drawn_in_its_place_and_colour(page, fragment):
    clock = Event("cpu-clock", fields=USUAL | Field.CALLCHAIN)
    data = Recording(clock)
    data.sample(clock, pid=1, ip=0x1000, period=996, chain=[CONTEXT_USER, 0x1000])
    data.sample(clock, pid=1, ip=2**63, period=4, misc=KERNEL,
                chain=[CONTEXT_KERNEL, 2**63, CONTEXT_USER, 0x1000])
    Path("perf.data").write_bytes(data.file())
    page.open("perf.data", fragment=fragment)
    tip = max(page.boxes(), key=lambda path: path.count(";"))
    x, y, _ = page.box(tip)
    assert page.run("return page.graph.rows.at(-1)[0].width") < 6
    drawn = page.pixel(x, y)
    assert page.pixel(x + 8, y)[3] == page.pixel(x - 8, y)[3] == 0
    page.click(tip)
    assert drawn == pytest.approx((*page.pixel(*page.box(tip)[:2])[:3], 180), abs=2)


def test_a_deep_stack_opens_at_its_top_and_scrolls_to_its_root(page, perch, truth):
    perch("record", "-g", truth(), "deep", "200")
    page.open("perf.data")
    page.click(";main;" + "descend;" * 200 + "spin")
    assert page.status().startswith("spin · ")
    page.open("perf.data", fragment="inverted=1")
    page.until(lambda: page.run(
        "page.graph.scroller.scrollTop += 1000; return page.graph.rows.length > 204"))


def test_the_svg_is_static_and_has_the_figures_of_report(perch, made):
    assert "--event" in perch("flame", "-i", made, "-o", "out.svg").stderr
    shares, table = svg_shares("out.svg"), perch.report(made, "--sort", "symbol", "-g", "none")[0]
    for name in "early", EVIL, "[truncated]":
        assert shares[name] == table.symbol(name)["Children"]
    tags = {part.tag.removeprefix(SVG) for part in ElementTree.parse("out.svg").iter()}
    assert tags == {"svg", "style", "rect", "circle", "text", "g", "title"}
    perch("flame", "-i", made, "-o", "out.SVG", "-e", "misses")
    assert svg_shares("out.SVG")["late"] == 100


@pytest.mark.threaded
def test_the_page_is_the_same_for_any_number_of_workers(perch, made):
    pipe = made.with_suffix(".pipe").read_bytes()
    pages = {perch("flame", "-i", "-", "-o", "-", "--jobs", jobs, input=pipe, text=False).stdout
             for jobs in (1, 2, 7)}
    assert len(pages) == 1 and pages.pop().startswith(b"<!DOCTYPE html>")


@either_user
def test_a_command_is_recorded_and_drawn_and_leaves_nothing_else(perch, truth, user, tmp_path):
    result = perch("flame", "-o", "out.svg", "-e", "cpu-clock", "--", "sh", "-c",
                   '"$0" deep 3; exit 7', truth("-fomit-frame-pointer"), status=7, user=user,
                   env={"TMPDIR": tmp_path})
    assert result.stderr.count("wrote ") == 1 and "wrote out.svg" in result.stderr
    shares = svg_shares("out.svg")
    assert min(shares["main"], shares["descend"], shares["spin"]) > 90
    assert os.listdir() == ["out.svg"]


def test_a_process_is_recorded_for_a_while_and_goes_on(perch):
    with start("sh", "-c", "while :; do :; done") as target:
        perch("flame", "-p", target.pid, "-g", "--duration", "0.5", "-o", "out.svg")
        assert svg_shares("out.svg")["sh"] == 100 and target.poll() is None


def test_ctrl_c_ends_the_recording_and_the_commands_output_stays_out_of_the_page(perch):
    loop = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; echo ready; exec sleep 100"
    with perch.start("flame", "-o", "-", "sh", "-c", loop) as process:
        assert "ready\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        assert re.fullmatch(r"<!DOCTYPE.*</html>\n", process.communicate()[0], re.S)


@pytest.mark.parametrize("words, cause", [
    ("-i missing.data", "missing.data"),
    ("-i empty.data", "no samples"),
    ("-i made.data -S nothing", "passes the filters"),
    ("-i made.data -e nothing", "no event named nothing"),
    ("-i made.data -e misses -S early", "no sample of misses"),
    ("-i made.data true", "either reads"),
    ("-i made.data --duration 1", "--duration is for recording"),
    ("-p 1 --duration soon", "number of seconds"),
    ("-p 4999999 --duration 1", "4999999"),
    ("./missing", "./missing"),
    ("-e cpu-clock -F 1 true", "nothing to draw"),
    ("-o no/such.html touch ran", "no/such.html"),
    ("-o out.png touch ran", ".html or .svg"),
    ("-i made.data -o /dev/full", "No space"),
    ("-i made.data -o - --open", "needs a file"),
    ("-i made.data -o out.svg --source", "is for a page"),
    ("-i made.data -i made.data --source", "one recording"),
    ("--source --diff made.data made.data", "has no lines"),
    ("-i made.data --prefix .", "add --source"),
])
def test_a_failure_says_why_and_leaves_an_earlier_page(perch, made, words, cause, tmp_path):
    Path("made.data").symlink_to(made)
    Path("empty.data").write_bytes(Recording().pipe())
    Path("flame.html").write_text("earlier")
    assert cause in perch.fails("flame", *words.split(), env={"TMPDIR": tmp_path})
    assert Path("flame.html").read_text() == "earlier" and len(os.listdir()) == 3


def test_a_recording_outlives_a_failure_to_draw_it(perch, tmp_path):
    message = perch.fails("flame", "-e", "page-faults/period=1/u", "-S", "nothing", "true",
                          env={"TMPDIR": tmp_path})
    perch(*re.search("'perch (flame .*)'", message)[1].split())
    assert Path("flame.html").exists()


def test_a_differential_graph_has_each_boxs_change(page, perch, release):
    files = release(400, 200, 100), release(800, 205, 0, name="release-2", suffix=".isra.0")
    perch("flame", "--diff", *files, "-S", "parse,parse.isra.0,layout,paint", "--no-inline")
    for fragment, changes in [
        ("", {"main;parse": "+100%", "render;layout": "+2%, noise", "main;render": "-32%"}),
        ("event=0", {"main;parse": "+100%", "render;paint": "vanished"}),
        ("inverted=1", {"parse;main": "+100%", "layout;render": "+2%, noise"}),
    ]:
        page.load(fragment)
        for box, change in changes.items():
            page.hover(box).perform()
            assert f" · {change} · " in page.status()
    assert not page.driver.find_elements("css selector", "#quality .warning")

    def boxes(*words):
        perch("flame", "--diff", *files, "-o", "diff.svg", *words)
        return {group[0].text.split()[0]: (group[0].text.split("%, ", 1)[1], group[1].get("fill"))
                for group in ElementTree.parse("diff.svg").iter(f"{SVG}g")}

    found = boxes()
    assert found["parse"] == ("+100%)", "#f07063") and found["layout"] == ("+2%, noise)", "#d9dbdf")
    assert found["render"][1] == "#82b3ed" and "paint" not in found
    assert 30 < int(boxes("--by-share")["parse"][0].removesuffix("% in share)")) < 50
    assert "two recordings" in perch.fails("flame", "--diff", files[0])
    Path("old.svg").write_bytes(files[0].read_bytes())
    assert "itself" in perch.fails("flame", "--diff", "old.svg", files[1], "-o", "old.svg")
