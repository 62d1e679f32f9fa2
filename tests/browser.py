"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def chromium(*flags):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as browser,
    ):
        yield browser


def point(locator, across, down):
    """The place on the screen at these shares of an element's width and height."""
    x, y, width, height = locator.bounding_box().values()
    return {"x": x + across * width, "y": y + down * height}


def drag(locator, start, end):
    """With the mouse. The two points are shares, as for `point`."""
    mouse, start, end = locator.page.mouse, point(locator, *start), point(locator, *end)
    mouse.move(**start)
    mouse.down()
    mouse.move(**end, steps=2)
    mouse.up()


def swipe(locator, *fingers, steps=8):
    """Real touches, which the browser may turn into a scroll or a zoom. Each is (start, end)."""
    paths = [[point(locator, *shares) for shares in finger] for finger in fingers]
    session = locator.page.context.new_cdp_session(locator.page)
    for step in range(steps + 1):
        touches = [
            {"id": number, **{k: start[k] + (end[k] - start[k]) * step / steps for k in "xy"}}
            for number, (start, end) in enumerate(paths)
        ]
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    locator.page.wait_for_timeout(150)  # fingers that have come to rest do not fling the page
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def drop(locator, path):
    """Drops a file or a folder, as a file manager does."""
    session = locator.page.context.new_cdp_session(locator.page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "data": data, **point(locator, 0.5, 0.5)}
        session.send("Input.dispatchDragEvent", event)
