"""Follows the test's run through a failure, its log and a retry, and then reads its report."""

import pathlib

from visit import MARKUP, URL, expect, fanwave, have_the_test, visit

with visit() as browser:
    page, main, link, button = browser.page, browser.main, browser.link, browser.button
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    page.goto(URL + "#find=absent")
    expect(main).to_contain_text("No run matches")
    page.get_by_label("Find by name").fill("MAP")
    expect(main).to_contain_text("map.json")
    page.goto(URL + "#state=in-progress")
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
    fanwave("report", "last", "--out", "report.html")

    link("draw").click()
    thumbnail = page.get_by_alt_text("<b>.svg")
    expect(thumbnail).to_have_js_property("naturalWidth", 9)
    alone = browser.browser.new_page()
    alone.goto(URL + thumbnail.get_attribute("src"))
    assert 'id="ran"' not in alone.content() and "<svg" in alone.content()

    page.goto(failed_page)
    pathlib.Path("mended").touch()
    page.get_by_role("button", name="Retry").press("Enter")
    expect(main).to_contain_text("needs approval")
    link("ship").click()
    page.get_by_role("button", name="Approve").click()
    expect(main.locator(".badge").first).to_have_text("completed")
    link("Lab").click()
    expect(main).to_contain_text("2 of 2 free")
    button("Drain").click()
    browser.shows("w", "drained")
    button("Resume").click()
    browser.shows("w", "online")
    page.get_by_role("button", name="Dark").click()
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")

    have_the_test("kill")
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    assert all(address.startswith(URL) for address in addresses), addresses

    addresses.clear()
    page.goto(pathlib.Path("report.html").absolute().as_uri())
    expect(main).to_contain_text(MARKUP)
    link("shaky").click()
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    link("draw").click()
    expect(thumbnail).to_have_js_property("naturalWidth", 9)
    assert all(address.startswith(("file:", "data:")) for address in addresses), addresses
