"""Opens each address that it reads, and prints the seconds until the page was whole, and until its pictures were."""

import shutil
import sys
import time

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]
IS_WHOLE = "document.querySelector('main h1') && !document.querySelector('[aria-busy]')"
HAS_PICTURES = "[...document.images].every(image => image.complete || image.getBoundingClientRect().top > innerHeight)"


def main() -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        for address in sys.stdin:
            page.goto("about:blank")
            began = time.monotonic()
            times = [0.0, 0.0]
            if address.strip():
                page.goto(address.strip(), wait_until="commit")
                for position, condition in enumerate([IS_WHOLE, HAS_PICTURES]):
                    page.wait_for_function(f"() => {condition}", polling=20, timeout=120_000)
                    times[position] = time.monotonic() - began
            print(*times, flush=True)


if __name__ == "__main__":
    main()
