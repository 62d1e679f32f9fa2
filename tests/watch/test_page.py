"""The page in Chromium. CONVLET_TEST_SCREENSHOTS names a folder to keep pictures of it in."""

import os
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.service.harness import wait_for
from tests.watch.cameras import LEFT, WebCamera, scene
from tests.watch.harness import Watch, write_config

PHONE = {"viewport": {"width": 360, "height": 740}}
NAME, OPEN, SHUT = "<b>Gate</b> #1", "open/ajar", "shut"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=120_000)
    with chromium() as browser:
        yield browser
    expect.set_options(timeout=None)


def check_layout(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("CONVLET_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"watch-{name}.png"), full_page=True)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key does not reach {target}")


def press(page, name, exact=True):
    tab_to(page, page.get_by_role("button", name=name, exact=exact).first)
    page.keyboard.press("Enter")


def unfold(page, name):
    tab_to(page, page.get_by_text(name, exact=True))
    page.keyboard.press("Enter")


def test_from_an_empty_folder_to_a_corrected_sensor_by_keyboard(browser, tmp_path, camera, base):
    photos, faults = tmp_path / "photos/<b>Gate<%2Fb> #1", []

    def counts():
        return [len(list((photos / state).iterdir())) for state in ("open%2Fajar", SHUT)]

    def show(colour):
        """Waits until the page has a picture of it."""
        camera.picture = scene(colour)
        watch.wait_for_frames("drive", 1)
        old = page.locator(".frame img").get_attribute("src")
        for _ in range(2):
            expect(page.locator(".frame img")).not_to_have_attribute("src", old)
            old = page.locator(".frame img").get_attribute("src")

    with Watch(tmp_path, "--camera", f"drive={camera.url()}") as watch:
        with (tmp_path / "watch.toml").open("a") as file:
            file.write(f'every = 0.1  # quick\n\n[teach]\nbase = "{base}"\n')
        page = browser.new_page(**PHONE)
        page.on("pageerror", lambda error: faults.append(error))
        page.add_init_script("const wait = setTimeout; setTimeout = (f, ms) => wait(f, ms / 8)")
        page.goto(watch.url)

        press(page, "Add a sensor")
        for text in ",".join(map(str, LEFT)), NAME, f"{OPEN}\n{SHUT}":
            page.keyboard.type(text)
            page.keyboard.press("Tab")
        check_layout(page, "new")
        press(page, "Save")
        state = page.locator(".state")
        expect(state).to_have_text("Not taught")
        expect(page.locator(".sensor h3")).to_have_text(NAME)

        press(page, "Teach")
        too_early = page.get_by_text("Teaching needs examples of at least two states.")
        expect(too_early).to_be_visible()
        for label, colours in (OPEN, ("lime", "#1e1", "#0d2")), (SHUT, ("red", "#e11", "#d20")):
            for colour in colours:
                show(colour)
                press(page, label)
        wait_for(lambda: counts() == [3, 3])
        expect(too_early).to_be_hidden()
        press(page, SHUT)
        expect(page.get_by_text("This picture is already an example.")).to_be_visible()
        assert counts() == [3, 3]
        check_layout(page, "examples")
        press(page, "Teach")
        expect(page.get_by_role("progressbar")).to_be_visible()
        expect(state).to_have_text(SHUT)

        # It has never seen the gate in the evening, and leaves it as shut.
        for colour in "#20d", "#20f":
            show(colour)
        expect(page.get_by_text("1 photo to label")).to_be_visible()
        expect(state).to_have_text(SHUT)
        check_layout(page, "inbox")
        page.keyboard.press("2")
        page.keyboard.press("u")
        expect(page.get_by_text("1 photo to label")).to_be_visible()
        page.keyboard.press("1")
        expect(page.get_by_text(f"Labelled {OPEN}.")).to_be_visible()
        show("white")
        expect(page.get_by_text("1 photo to label")).to_be_visible()
        page.keyboard.press("s")
        expect(page.get_by_text("Skipped.")).to_be_visible()
        assert counts() == [4, 3]

        # One more example is taken by mistake, and corrected.
        show("red")
        expect(state).to_have_text(SHUT)
        show("#21f")
        press(page, SHUT)
        wait_for(lambda: counts() == [4, 4])
        unfold(page, "Photos and states")
        expect(page.get_by_label(SHUT, exact=True).get_by_role("img")).to_have_count(4)
        press(page, max(photo.name for photo in (photos / SHUT).iterdir()))
        check_layout(page, "photos")
        press(page, f"Move to {OPEN}")
        expect(page.get_by_label(OPEN, exact=True).get_by_role("img")).to_have_count(5)

        assert watch.sensors()[NAME]["state"] == SHUT
        press(page, "Teach again")
        expect(state).to_have_text(OPEN)
        expect(page.get_by_role("status")).to_contain_text("that neither has learnt")
        unfold(page, "Versions")
        unfold(page, "History and region")
        expect(page.locator(".history li").first).to_contain_text(OPEN)
        check_layout(page, "corrected")
        press(page, "Go back to this")
        expect(page.locator(".reading")).to_contain_text("It looks")  # the first model's doubt
        expect(page.locator(".versions li").first).to_contain_text("6 photos")
        page.close()

    text = (tmp_path / "watch.toml").read_text()
    assert "every = 0.1  # quick" in text
    saved = {"camera": "drive", "crop": LEFT, "crop_frame": [640, 360]}
    assert tomllib.loads(text)["sensors"] == {NAME: saved}
    assert not faults


@pytest.fixture
def watch(folder, camera):
    sensors = {"gate": {"camera": "drive", "crop": LEFT, "model": "colours"}}
    cameras = {"drive": {"source": camera.url(), "every": 0.2}}
    with Watch(write_config(folder, cameras=cameras, sensors=sensors)) as watch:
        yield watch


def test_a_touch_moves_a_region_and_another_origin_changes_nothing(browser, watch, folder):
    page = browser.new_page(**PHONE, has_touch=True, is_mobile=True)
    page.goto(watch.url)
    expect(page.locator(".state")).to_have_text("red")
    page.get_by_text("History and region").tap()
    page.get_by_role("button", name="Change the region").tap()
    frame, touch = page.locator(".frame").bounding_box(), page.context.new_cdp_session(page)
    for kind, corner in ("Start", (400, 100)), ("Move", (480, 200)), ("Move", (560, 260)):
        x, y = (
            frame[axis] + at * frame["width"] / 640 for axis, at in zip("xy", corner, strict=True)
        )
        event = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y}]}
        touch.send("Input.dispatchTouchEvent", event)
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    check_layout(page, "finger")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".state")).to_have_text("blue")

    before, statuses = (folder / "watch.toml").read_text(), []
    with WebCamera() as other:
        page.route(other.url(), lambda route: route.fulfill(body="<p>", content_type="text/html"))
        page.goto(other.url())
        page.on("response", lambda response: statuses.append(response.status))
        outcomes = page.evaluate(
            """async (url) => {
              const post = (options) => fetch(`${url}/api/remove-sensor`,
                { method: "POST", body: '{"name": "gate"}', ...options });
              const picture = Object.assign(new Image(), { src: `${url}/api/frame?camera=drive` });
              const tries = [
                post({ mode: "no-cors" }),
                post({ headers: { "content-type": "application/json" } }),
                fetch(`${url}/sensors`),
                picture.decode(),
              ];
              return (await Promise.allSettled(tries)).map(({ status }) => status);
            }""",
            watch.url,
        )
    page.close()
    assert outcomes == ["rejected"] * 4
    assert 200 not in statuses
    assert (folder / "watch.toml").read_text() == before
    assert list(watch.sensors()) == ["gate"]
