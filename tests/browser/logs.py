"""Live logs, on a worker `far` whose cable gets cut, and another program's use of its card."""

import re

from visit import HERE, expect, have_the_test, start, until_file, visit

LITTER = r"\033[1mbold\033(B\033[m \033]8;;http://example.org\007link\033]8;;\007 |\b/\b-\bdone\n0%%\n0%%\033[A\r9%%\n\r5%%\n"
SELECT = "log => getSelection().setBaseAndExtent(log.firstChild, 5, log.firstChild, 9)"

with visit() as browser:
    page = browser.page
    log = page.get_by_role("log")
    talk = f"printf '{LITTER}'; seq 200; {until_file('more')}; seq 201 300; {until_file('never')}"
    turns = f"echo item {{item}} at work; {until_file('done-{item}')}"
    run = start([{"id": "talk", "run": talk}, {"id": "turns", "items": ["a", "b"], "needs": {"gpu": True}, "run": turns}])

    browser.open(f"run={run}&unit=turns")
    expect(log).to_have_text("item a at work")
    (HERE / "done-a").touch()
    expect(log).to_have_text("item b at work")
    browser.shows("Log", "Of turns b")
    (HERE / "done-b").touch()

    browser.open(f"run={run}&unit=talk")
    expect(log).to_contain_text("200")
    assert log.text_content().startswith("bold link done\n9%\n5%\n1\n"), log.text_content()
    log.evaluate(SELECT)
    log.evaluate("log => log.scrollTo(0, 40)")
    (HERE / "more").touch()
    expect(log).to_contain_text("300")
    assert (page.evaluate("getSelection().toString()"), log.evaluate("log => log.scrollTop")) == ("link", 40)

    have_the_test("use-the-card")
    browser.open("view=lab")
    card = page.get_by_role("group", name="GPU 0")
    expect(card).to_contain_text("12 of 24 GB free, 12 GB used by others")
    expect(card.get_by_role("img", name=re.compile(r"last hour.* [1-9]\d?% used by others"))).to_be_visible()

    browser.open(f"run={run}&unit=talk")
    have_the_test("cut")
    browser.shows("Log", "does not answer")
    expect(log).to_contain_text("300")
    expect(browser.main).to_contain_text("not known, as far does not answer")
    browser.shows("Log", "lost with its worker")
    expect(log).to_contain_text("300")
    expect(browser.main).to_contain_text("far, which is offline")
    browser.link("Lab").click()
    browser.shows("far", re.compile(r"offline.*last seen \d"))
