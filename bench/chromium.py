"""A headless Chromium that stays off the network, for the benchmarks and tests of flame."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--disable-dev-shm-usage", "--window-size=1400,1000"]
# Calls back once the page has drawn itself, with the milliseconds since it was asked for.
READY = """const done = arguments[0];
(function check() {
  if (document.body.hasAttribute("aria-busy")) setTimeout(check, 2);
  else requestAnimationFrame(() => setTimeout(() => done(performance.now())));
})()"""


def is_installed() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextlib.contextmanager
def started() -> Iterator[Any]:
    """Selenium's driver of a new browser."""
    from selenium.webdriver import Chrome, ChromeOptions
    from selenium.webdriver.chrome.service import Service

    options: Any = ChromeOptions()
    options.binary_location = str(shutil.which("chromium"))
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Chromium refuses to start as root with its sandbox.
        for flag in [*FLAGS, f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]:
            options.add_argument(flag)
        with Chrome(options=options, service=Service(str(shutil.which("chromedriver")))) as driver:
            driver.set_script_timeout(120)
            yield driver


def load(driver: Any, page: Path, fragment: str = "") -> float:
    """Opens a page afresh, and returns the seconds until it was drawn."""
    driver.get("about:blank")
    driver.get(f"{page.resolve().as_uri()}#{fragment}")
    return float(driver.execute_async_script(READY)) / 1000
