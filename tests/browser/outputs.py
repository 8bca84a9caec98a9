"""Long lists, items' own pages, galleries, downloads and sweeps."""

import filecmp
import re
import subprocess

from visit import HERE, MARKUP, expect, fanwave, finish, start, until_file, visit

FFMPEG = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i"]

with visit() as browser:
    page = browser.page
    fails = "echo printed {item}; test {item} -gt 120 || exit {item}"
    run = finish([{"id": "frames", "items": {"range": [1, 130]}, "run": fails}])
    browser.open(f"run={run}&unit=frames")
    browser.link("120 failed").click()
    browser.shows("Items", "1–100 of 120")
    browser.link("Next", browser.part("Items")).click()
    browser.shows("Items", "101–120 of 120")
    page.get_by_label("Find an item").fill("11")
    browser.shows("Items", "1–11 of 11")
    page.reload()
    expect(page.get_by_label("Find an item")).to_have_value("11")
    expect(page.get_by_label("State")).to_have_value("failed")
    browser.link("113", browser.part("Items")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("map.json / frames / 113")
    expect(page.get_by_role("definition").first).to_have_text("exit code 113")
    expect(page.get_by_role("log")).to_have_text("printed 113")
    expect(browser.part("Attempts").get_by_role("row")).to_have_count(2)

    parts = [{"id": f"part{n}", "run": until_file("never")} for n in range(60)]
    run = start([*parts, {"id": "all", "deps": [unit["id"] for unit in parts], "run": "true"}])
    browser.open(f"run={run}&unit=all")
    expect(browser.main).to_contain_text("part4 and 55 more")
    browser.link("all 60").click()
    expect(browser.main).to_contain_text("1–60 of 60")
    fanwave("cancel", run)

    subprocess.run([*FFMPEG, "testsrc=size=1280x720", "-frames:v", "1", "frame.png"], check=True)
    subprocess.run([*FFMPEG, "testsrc=duration=3", "-c:v", "libvpx", "film.webm"], check=True)
    subprocess.run([*FFMPEG, "sine=duration=3", "sound.wav"], check=True)
    render = f"test {{item}} -lt 70 || {{ {until_file('go')}; test {{item}} = 70; }} && cp frame.png png/{{item}}.png"
    run = start([{"id": "render", "items": {"range": [1, 71]}, "inputs": ["frame.png"], "outputs": ["png"], "run": render}])
    browser.open(f"run={run}&unit=render")
    browser.shows("Outputs", "1–60 of 69")
    expect(page.locator("figcaption").nth(9)).to_have_text("png/10.png")
    expect(page.get_by_alt_text("png/1.png")).to_have_js_property("naturalWidth", 320)
    (HERE / "go").touch()
    expect(browser.main.locator(".badge").first).to_have_text("failed")
    browser.shows("Outputs", "1–60 of 70")
    browser.link("png/9.png").click()
    expect(page.locator("img.whole")).to_have_js_property("naturalWidth", 1280)
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("heading", level=1)).to_have_text("render / png/10.png")
    browser.link("Previous").click()
    expect(browser.main).to_contain_text("9 of 70")

    large = "größe 100%.bin"
    run = finish([
        {"id": "copy", "inputs": ["film.webm", "sound.wav"], "outputs": ["media", "other"], "env": {"LARGE": large},
         "run": f'mkdir media; cp film.webm sound.wav media; head -c 80000000 /dev/urandom | tee {HERE}/large > "media/$LARGE"; echo copy > other'},
        {"id": "other", "outputs": ["own.txt"], "run": "echo own > own.txt"},
    ])
    browser.open(f"run={run}&unit=other")
    expect(browser.part("Outputs").get_by_role("cell").first).to_have_text("own.txt")
    for kind, name in [("video", "film.webm"), ("audio", "sound.wav")]:
        browser.open(f"run={run}&unit=copy&file=media/{name}")
        player = page.locator(kind)
        player.evaluate("player => { player.muted = true; player.currentTime = 2.5; return player.play() }")
        expect(player).to_have_js_property("ended", True)
    browser.open(f"run={run}&unit=copy")
    with page.expect_download() as download:
        browser.link("Download", page.get_by_role("row", name=large)).click()
    assert download.value.suggested_filename == large and filecmp.cmp(download.value.path(), "large", shallow=False)

    grid = {"lr": [0.1, 0.01, 0.001], "note": [MARKUP, "plain"]}
    run = finish([{"id": "train", "items": {"grid": grid}, "run": "printf '{\"loss\": %s}\\n' {item.lr} >> $FANWAVE_REPORT"}])
    browser.open(f"run={run}&unit=train")
    expect(page.get_by_role("group", name="Plot").locator("circle")).to_have_count(6)
    first_row = browser.part("Items").get_by_role("row").nth(1)
    browser.link("loss", browser.part("Items")).click()
    expect(first_row).to_contain_text(re.compile(r"0\.001.*completed0\.001"))
    browser.link("loss ↑").click()
    expect(first_row).to_contain_text(re.compile(r"completed0\.1"))
    expect(first_row).to_contain_text(MARKUP)

    page.set_viewport_size({"width": 390, "height": 800})
    for address, words in [("", run), (f"run={run}&view=timeline", "critical path"), ("view=lab", "CPU"), ("view=disk", "The store holds")]:
        browser.open(address)
        expect(browser.main).to_contain_text(words)
        assert page.evaluate("[...document.querySelectorAll('html, section')].every(part => part.scrollWidth <= part.clientWidth)"), address
