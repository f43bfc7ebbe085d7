"""A headless Firefox for Selenium. Debian has no geckodriver, so this speaks Marionette itself."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from selenium.webdriver import FirefoxOptions, Remote

from harness import TIMEOUT, start
from recording import wait_for

PROGRAM = "firefox-esr"
# It chooses a free port, and stays off the network.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0,
               "network.captive-portal-service.enabled": False,
               "network.connectivity-service.enabled": False}
# From Selenium's names to Marionette's.
COMMANDS = {
    "newSession": "NewSession", "setTimeouts": "SetTimeouts", "get": "Navigate", "goBack": "Back",
    "getCurrentUrl": "GetCurrentURL", "w3cExecuteScript": "ExecuteScript",
    "w3cExecuteScriptAsync": "ExecuteAsyncScript", "actions": "PerformActions",
    "findElement": "FindElement", "findElements": "FindElements", "findChildElement": "FindElement",
    "findChildElements": "FindElements", "clickElement": "ElementClick",
    "clearElement": "ElementClear", "sendKeysToElement": "ElementSendKeys",
    "getElementText": "GetElementText", "getElementTagName": "GetElementTagName",
    "getElementAttribute": "GetElementAttribute", "getElementProperty": "GetElementProperty",
    "getElementValueOfCssProperty": "GetElementCSSValue", "getElementRect": "GetElementRect",
    "isElementSelected": "IsElementSelected", "isElementEnabled": "IsElementEnabled",
    "setWindowRect": "SetWindowRect", "screenshot": "TakeScreenshot",
}


class Marionette:
    """Each message is its length, a colon, and JSON."""

    def __init__(self, stream):
        self.stream = stream
        self.receive()

    def receive(self):
        length = b""
        while (byte := self.stream.read(1)) != b":":
            assert byte, "Firefox has ended"
            length += byte
        return json.loads(self.stream.read(int(length)))

    def execute(self, command, parameters):
        parameters = {} if command == "newSession" else dict(parameters or {})
        parameters.pop("sessionId", None)
        if command.startswith("findChild"):
            parameters["element"] = parameters.pop("id")
        message = json.dumps([0, 1, f"WebDriver:{COMMANDS[command]}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        if error:
            return {"status": 500, "value": json.dumps({"value": error})}
        return result if isinstance(result, dict) and "value" in result else {"value": result}


def is_installed():
    return bool(shutil.which(PROGRAM))


@contextlib.contextmanager
def started():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "user.js").write_text("".join(
            f'user_pref("{key}", {json.dumps(value)});\n' for key, value in PREFERENCES.items()))
        port = Path(folder, "MarionetteActivePort")
        with start(PROGRAM, "--headless", "--marionette", "--no-remote", "--profile", folder,
                   env={"HOME": folder}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            wait_for(lambda: port.exists() and port.read_text())
            with socket.create_connection(("127.0.0.1", int(port.read_text())), TIMEOUT) as link:
                driver = Remote(Marionette(link.makefile("rwb")), options=FirefoxOptions())
                driver._is_remote = False  # or it would upload the files that are typed
                driver.set_script_timeout(TIMEOUT)
                driver.set_window_size(1400, 1000)
                yield driver
