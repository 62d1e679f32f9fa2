"""Retakes docs/images/page.png. It shows real times, so run it on a quiet machine.

python -m benchmarks.service.screenshot ../shared/photos/clear/zebra.jpg
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.service.harness import Server


def main(photo: Path) -> None:
    with (
        Server() as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": 1100, "height": 720})
        page.goto(server.url, wait_until="networkidle")
        for _ in range(100):
            server.classify(photo.read_bytes())
        page.set_input_files("#file", photo)
        expect(page.locator("#seen-note")).to_contain_text("Red is", timeout=60_000)
        page.set_input_files("#file", photo)  # again, now that the browser is at rest
        page.wait_for_timeout(1000)
        page.screenshot(path="docs/images/page.png", full_page=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
