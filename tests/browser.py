"""Follows the test's run in Chromium: browser.py URL PROGRAM, in the run's folder."""

import pathlib
import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

url, program = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]
expect.set_options(timeout=60_000)

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    page = browser.new_page()
    faults, addresses = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) if dialog.type == "alert" else dialog.accept("-3"))
    page.on("request", lambda request: addresses.append(request.url))
    main = page.locator("main")

    def link(name):
        return page.get_by_role("link", name=name).first

    def button(name):
        return page.get_by_role("button", name=name, exact=True)

    page.goto(url + "#find=absent")
    expect(main).to_contain_text("No run matches")
    page.get_by_label("Find by name").fill("MAP")
    expect(main).to_contain_text("map.json")
    page.goto(url + "#state=in-progress")
    expect(page.get_by_label("Find by name")).to_have_value("")
    expect(page.get_by_label("State")).to_have_value("in-progress")
    main.get_by_role("link").first.click()
    expect(main).to_contain_text(MARKUP)
    expect(main).to_contain_text("1 of 3 units")
    button("Hold").dblclick()
    expect(main.locator(".badge").first).to_have_text("held")
    button("Priority").click()
    expect(main).to_contain_text("priority -3")
    button("Release").click()
    expect(main.get_by_role("cell", name="released")).to_have_count(1)
    for view in ["Graph", "Timeline"]:
        link(view).press("Enter")
        expect(page.get_by_role("group", name=view)).to_contain_text("shaky")
    link("Units").press("Enter")
    page.get_by_label("Find by id").press_sequentially("sha")
    expect(main).to_contain_text("1–1 of 1")
    link("shaky").press("Enter")
    expect(page.get_by_role("log")).to_contain_text(f"early </script>{MARKUP}")
    pathlib.Path("released").touch()
    expect(page.get_by_role("log")).to_contain_text("late")
    expect(main).to_contain_text("exit code 1")
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    failed_page = page.url
    subprocess.run([program, "report", "last", "--out", "report.html"], check=True)

    link("draw").click()
    thumbnail = page.get_by_alt_text("<b>.svg")
    expect(thumbnail).to_have_js_property("naturalWidth", 9)
    alone = browser.new_page()
    alone.goto(url + thumbnail.get_attribute("src"))
    assert 'id="ran"' not in alone.content() and "<svg" in alone.content()

    page.goto(failed_page)
    pathlib.Path("mended").touch()
    page.get_by_role("button", name="Retry").press("Enter")
    expect(main).to_contain_text("needs approval")
    link("ship").click()
    page.get_by_role("button", name="Approve").click()
    expect(main.locator(".badge").first).to_have_text("completed")
    link("Lab").click()
    expect(main).to_contain_text("2 of 2")
    button("Drain").click()
    expect(main.locator(".badge").first).to_have_text("drained")
    button("Resume").click()
    expect(main.locator(".badge").first).to_have_text("online")
    page.get_by_role("button", name="Dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    pathlib.Path("cut").touch()
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    assert all(address.startswith(url) for address in addresses), addresses

    addresses.clear()
    page.goto(pathlib.Path("report.html").absolute().as_uri())
    expect(main).to_contain_text(MARKUP)
    link("shaky").click()
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    link("draw").click()
    expect(thumbnail).to_have_js_property("naturalWidth", 9)
    assert all(address.startswith(("file:", "data:")) for address in addresses), addresses
    assert not faults and page.locator("img[src=x]").count() == 0, faults
print("all good")
