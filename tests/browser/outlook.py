"""The time left, what holds a run up, and its counts. The lab is `large`, with two cards, and `small`."""

import re

from visit import HERE, expect, fanwave, finish, start, until_file, visit

FOR_EVER = until_file("never")


def many(count, **unit):
    return [{"id": f"u{n}", "run": FOR_EVER, **unit} for n in range(count)]


def end(run):
    fanwave("cancel", run)
    fanwave("watch", run)


with visit() as browser:
    first = start(many(20, needs={"vram_gb": 16, "minutes": 10}))
    browser.open(f"run={first}")
    browser.shows("Time left", re.compile("About 1 h (39|40) min"))
    browser.shows("Held up by", "The lab's GPUs")
    browser.shows("Progress", "2 running")

    second = start([{"id": "late", "run": "true", "needs": {"vram_gb": 16, "minutes": 1}}], "--priority", "-1", user="second")
    browser.open(f"run={second}&unit=late")
    expect(browser.main).to_contain_text(f"behind first's run {first}; `fanwave priority {second} 1` puts its run ahead")
    expect(browser.main).to_contain_text(re.compile("should start in about 1 h (39|40) min"))

    browser.link("Lab").click()
    for number in [0, 1]:
        card = browser.page.get_by_role("group", name=f"GPU {number}")
        expect(card).to_contain_text(re.compile(rf"8 of 24 GB free.*u\d+ of first's run {first}", re.DOTALL))
    end(second)
    end(first)

    fanwave("drain", "large")
    run = start(many(10, needs={"minutes": 2}))
    browser.open(f"run={run}")
    browser.shows("Time left", re.compile("About (19|20) min"))
    browser.shows("Held up by", "Without large (drained)")
    end(run)
    run = start(many(1, needs={"gpu": True}))
    browser.open(f"run={run}")
    browser.shows("Held up by", "large, which is drained; `fanwave resume large` ends that")
    end(run)
    fanwave("resume", "large")

    run = start(many(1, needs={"vram_gb": 80}), "--wait-for-workers")
    browser.open(f"run={run}")
    browser.shows("Held up by", "as the lab has none")
    browser.shows("Time left", "Not known")
    end(run)

    run = start(many(24, machine="small", needs={"minutes": 1}))
    browser.open(f"run={run}")
    browser.shows("Time left", re.compile("About (23|24) min"))
    browser.shows("Held up by", "The CPUs of small")
    end(run)

    run = start([
        {"id": "bad", "run": "false", "needs": {"minutes": 0.01}},
        {"id": "long", "deps": ["bad"], "run": "true", "needs": {"minutes": 600}},
        {"id": "other", "run": FOR_EVER, "needs": {"minutes": 7}},
    ])
    browser.open(f"run={run}")
    browser.shows("Held up by", "1 unit failed")
    browser.shows("Time left", re.compile("About (6|7) min"))
    end(run)

    run = start([{"id": "late", "run": FOR_EVER, "needs": {"minutes": 0.005}}])
    browser.open(f"run={run}")
    browser.shows("Time left", "Longer than expected")
    end(run)

    run = start([*many(3), {"id": "each", "items": [1, 2], "run": FOR_EVER}])
    browser.open(f"run={run}")
    browser.shows("Progress", "5 running")
    browser.shows("Time left", re.compile("Not known.*states no minutes"))
    end(run)

    chain = [{"id": f"c{n}", "deps": [f"c{n - 1}"][:n], "run": FOR_EVER if n == 25 else "true"} for n in range(50)]
    run = start([{"id": "aside", "run": FOR_EVER}, *chain])
    browser.open(f"run={run}")
    expect(browser.part("Held up by").locator("strong")).to_have_text("c25")
    end(run)

    run = start([
        {"id": "make", "outputs": ["made"], "run": "mkdir made; cd made; touch $(seq 20)"},
        {"id": "each", "items": {"glob": "made/*"}, "allow_failures": 20, "run": f"{until_file('go')}; test {{item}} != made/7"},
    ])
    browser.open(f"run={run}")
    browser.shows("Progress", re.compile("50%.*0 of 20 items"))
    (HERE / "go").touch()
    browser.shows("Progress", re.compile("100%.*1 item failed"))
    browser.open(f"run={run}&view=units&state=failed")
    expect(browser.main).to_contain_text("19 of 20 items; 1 item failed")

    run = finish([
        {"id": "gate", "is_invalidator": True, "run": "true"},
        {"id": "a", "run": "true"},
        {"id": "frames", "deps": ["a"], "items": ["x", "y"], "run": "sleep 0.2"},
        {"id": "last", "deps": ["a", "frames"], "run": "true"},
    ])
    browser.open(f"run={run}&view=graph")
    browser.shows("Critical path", "gate → a → frames → last")
    expect(browser.page.locator(".edge")).to_have_count(4)
    expect(browser.page.locator(".edge.critical")).to_have_count(3)
    browser.link("Timeline").click()
    expect(browser.page.locator("a:has(.critical) > title", has_text=re.compile("^frames [xy]:"))).to_have_count(1)

    run = finish([{"id": f"c{n}", "deps": [f"c{n - 1}"][:n], "run": "true"} for n in range(100)])
    browser.open(f"run={run}&view=graph")
    expect(browser.page.locator(".edge.critical")).to_have_count(99)
