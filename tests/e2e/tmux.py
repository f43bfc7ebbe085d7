"""Runs a command in a terminal of tmux's, presses keys, and reads the screen."""

import contextlib
import re
import shlex
import time
from pathlib import Path

from harness import TIMEOUT, run

# Afterwards the shell says how the command ended, and whether the line discipline is as it was.
SCRIPT = """trap : INT QUIT; ulimit -c 0; before=$(stty -g)
{feed} sh -c 'echo $$ > pid; exec "$@"' - {command}
status=$?; [ "$(stty -g)" = "$before" ] && mode=same || mode=changed
echo "ended $status, mode $mode"; exec cat
"""


class Screen:
    def __init__(self, folder):
        self.folder = folder

    def tmux(self, *words):
        return run("tmux", "-u", "-f", "/dev/null", "-S", self.folder / "socket", *words).stdout

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def text(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def until(self, *patterns, without=None):
        """Waits until the screen matches every pattern, and not `without`. Returns it."""
        deadline = time.monotonic() + TIMEOUT / 4
        while True:
            text = self.text()
            if (all(re.search(pattern, text, re.M) for pattern in patterns)
                    and not (without and re.search(without, text, re.M))):
                return text
            assert time.monotonic() < deadline, f"no {patterns} without {without} in\n{text}"
            time.sleep(0.02)

    def press(self, *keys):
        """Each is the name of a key, or text to type."""
        self.tmux("send-keys", *keys)
        return self

    def ended(self):
        """The exit status, once the terminal has proved to be as it was."""
        text = self.until(r"ended \d+, mode")
        assert "mode same" in text
        assert self.tmux("display", "-p", "#{alternate_on}#{cursor_flag}#{keypad_flag}") == "010\n"
        return int(re.search(r"ended (\d+)", text)[1])


@contextlib.contextmanager
def terminal(*command, width=100, height=30, feed=None):
    """`feed` is a file that is piped to the command."""
    screen = Screen(Path.cwd())
    script = SCRIPT.format(feed=f"cat {feed} |" if feed else "",
                           command=shlex.join(map(str, command)))
    screen.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", script)
    try:
        yield screen
    finally:
        screen.tmux("kill-server")
        (screen.folder / "socket").unlink()
