"""Retry, Approve and Cancel, and a lab whose coordinator and a worker are killed."""

import re

from visit import HERE, expect, fanwave, finish, have_the_test, start, until_file, visit

with visit() as browser:
    page = browser.page
    first = finish([
        {"id": "shaky", "run": f"test -e {HERE}/mended"},
        {"id": "ship", "deps": ["shaky"], "irreversible": True, "machine": "kept", "outputs": ["receipt"], "run": f"echo shipped >> {HERE}/shipped; touch receipt"},
    ])
    (HERE / "mended").touch()
    stale = browser.browser.new_page()
    browser.open(f"run={first}")
    stale.goto(page.url)
    expect(stale.get_by_role("button", name="Retry")).to_be_visible()
    stale.route("**/ask/**", lambda route: None)
    browser.button("Retry").dblclick()
    expect(browser.main).to_contain_text(f"retry of {first}")
    second = page.url.split("=")[1]
    browser.link("ship").click()
    browser.shows("What it runs", "echo shipped")
    browser.button("Approve").click()
    expect(browser.main.locator(".badge").first).to_have_text("completed")
    assert len(browser.questions) == 1 and re.search(r"Let ship of .*echo shipped", browser.questions[0], re.DOTALL), browser.questions
    stale.get_by_role("button", name="Retry").click()
    expect(stale).to_have_url(re.compile(second))
    stale.close()
    browser.open(f"run={second}")
    browser.shows("Progress", f"Results are in {HERE}/fanwave-out/{second}")
    assert (HERE / "shipped").read_text() == "shipped\n"
    browser.link(first).click()
    expect(browser.main).to_contain_text(f"retried as {second}")
    expect(browser.button("Retry")).to_have_count(0)

    stubborn = f"trap '' TERM; touch {HERE}/begun; {until_file('let-go')}"
    run = start([{"id": "stubborn", "run": stubborn}, {"id": "next", "deps": ["stubborn"], "run": "true"}], user="second")
    browser.open(f"run={run}")
    browser.shows("Progress", "1 running")
    while not (HERE / "begun").exists():
        page.wait_for_timeout(50)
    browser.button("Cancel").click()
    expect(browser.main.locator(".badge").first).to_have_text("stopping")
    assert re.search(rf"second's run {run}.*1 running task, of stubborn. 1 unit will not start", browser.questions[1])
    (HERE / "let-go").touch()

    needs = {"gpu": True, "minutes": 5}
    run = start([{"id": f"on-{name}", "machine": name, "needs": needs, "run": until_file("never")} for name in ["kept", "killed"]])
    browser.open(f"run={run}")
    browser.shows("Progress", "2 running")
    fanwave("report", run, "--out", "live.html")
    have_the_test("kill")
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    browser.link("Lab").click()
    expect(browser.main).to_have_text(re.compile("^This page could not be loaded"))
    have_the_test("restart")
    expect(browser.part("kept").get_by_role("group", name="GPU 0")).to_contain_text(re.compile("0 of 24 GB free.*on-kept", re.DOTALL))
    expect(browser.part("killed").get_by_role("group", name="GPU 0")).to_contain_text("how much is free is not known")
    browser.open(f"run={run}&view=units")
    expect(page.get_by_role("row", name="on-kept")).to_contain_text("in progress")
    expect(page.get_by_role("row", name="on-killed")).to_contain_text("killed to report after a restart; it may be running there")
    browser.shows("Time left", "Not known")

    page.goto((HERE / "live.html").as_uri())
    expect(browser.main).to_contain_text(re.compile(r"This report was written at .*\d:\d\d.*while the run was going"))
