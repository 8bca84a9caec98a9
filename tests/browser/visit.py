"""A browser on a test's lab. Each story is run as STORY.py URL PROGRAM, in the user's folder."""

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time

from playwright.sync_api import expect, sync_playwright

URL, PROGRAM = sys.argv[1:]
HERE = pathlib.Path.cwd()
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]
expect.set_options(timeout=60_000)


def fanwave(*words, user="first"):
    environment = {**os.environ, "USER": user}
    return subprocess.run([PROGRAM, *words], env=environment, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()


def start(units, *flags, user="first"):
    """Submits a run, and returns its id."""
    (HERE / "map.json").write_text(json.dumps({"units": units}))
    run = fanwave("run", "map.json", "--detach", *flags, user=user)
    assert run, "the run was refused"
    return run


def finish(units, *flags):
    run = start(units, *flags)
    fanwave("watch", run)
    return run


def until_file(name):
    """A shell command that waits for the story to make this file."""
    return f"while [ -d {HERE} -a ! -e {HERE}/{name} ]; do sleep 0.1; done"


def have_the_test(step):
    """The test owns the lab's processes. It takes this step, and removes the file."""
    (HERE / step).touch()
    while (HERE / step).exists():
        time.sleep(0.05)


class Visit:
    def __init__(self, browser):
        self.browser = browser
        self.page = browser.new_page()
        self.main = self.page.locator("main")
        self.faults = []
        self.questions = []
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("dialog", self.answer)

    def answer(self, dialog):
        (self.faults if dialog.type == "alert" else self.questions).append(dialog.message)
        dialog.accept("-3")

    def open(self, address):
        self.page.goto(f"{URL}#{address}")

    def link(self, name, within=None):
        return (within or self.page).get_by_role("link", name=name).first

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def part(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def shows(self, part, words):
        expect(self.part(part)).to_contain_text(words)


@contextlib.contextmanager
def visit():
    with sync_playwright() as playwright:
        own = Visit(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET))
        yield own
        assert not own.faults and own.page.locator("img[src=x]").count() == 0, own.faults
    print("all good")
