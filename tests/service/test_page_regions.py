"""The web page's regions, by mouse, touch and camera."""

import io
import shutil
from urllib.parse import parse_qsl, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests import tiny
from tests.browser import drag, swipe
from tests.image.samples import STORED, saved
from tests.service import browsing
from tests.service.browsing import (
    THIRDS,
    UNPLUG,
    XMP_TURN,
    best,
    choose,
    open_camera,
    place,
    show,
    type_region,
    uploads,
)
from tests.service.clients import RED, STRIPES
from tests.service.harness import wait_for

site, tab, page = browsing.site, browsing.tab, browsing.page  # the fixtures


def test_a_region_is_dragged_or_typed_and_copied(page):
    large, file = Image.open(io.BytesIO(STRIPES)).resize((1800, 600)), io.BytesIO()
    large.save(file, "PNG")
    choose(page, "stripes.png", file.getvalue())
    expect(page.locator("#photo")).to_be_visible()
    drag(page.locator("#photo"), (0.7, 0.5), (1.05, -0.2))
    best(page).to_have_text("blue")
    numbers = list(map(int, page.input_value("#crop").split(",")))
    assert numbers == pytest.approx([1260, 0, 540, 300], abs=7)

    page.fill("#crop", "600,0,600,600")
    page.keyboard.press("Enter")
    best(page).to_have_text("green")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.evaluate("navigator.clipboard.readText()") == "600,0,600,600"
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_camera_and_the_layers_by_keyboard_and_touch(site, page):
    steps = [step["name"] for step in site[1].client.get("/models/tiny").json()["steps"]]
    page.context.grant_permissions(["camera"])
    page.locator("#camera").press("Enter")
    expect(page.locator("#camera")).to_have_text("Take the picture")
    page.locator("#viewfinder").evaluate("video => video.play()")
    page.keyboard.press("Enter")
    best(page).to_have_text("green")  # as the browser's test pattern is
    expect(page.locator("#viewfinder")).to_be_hidden()

    expect(page.locator("#slowest tr")).to_have_count(min(5, len(steps)))
    chart, name = page.locator("#layers"), page.locator("#layer-detail b")
    chart.press("Home")
    for step in steps:
        expect(name).to_have_text(step)
        page.keyboard.press("ArrowRight")
    page.locator(".layer").nth(1).tap()
    expect(name).to_have_text(steps[1])
    page.locator("#scores button").nth(1).press("Enter")
    second = page.locator("#scores .label").nth(1).text_content()
    expect(page.locator("#seen-note")).to_contain_text(second)


def test_a_finger_scrolls_and_zooms_and_draws_only_when_asked_to(page):
    show(page, saved(Image.open(io.BytesIO(STRIPES)).resize((400, 300)), "JPEG"))
    photo, sent = page.locator("#photo"), uploads(page)
    swipe(photo, ((0.5, 0.9), (0.53, 0.5)))
    assert page.input_value("#crop") == ""
    page.wait_for_function("() => scrollY > 0")
    page.evaluate("scrollTo(0, 0)")
    swipe(photo, ((0.9, 0.2), (0.1, 0.4)))

    page.tap("#draw")
    swipe(photo, ((0.5, 0.9), (0.53, 0.1)))  # a sliver
    assert (page.input_value("#crop"), sent) == ("", [])
    swipe(photo, ((0.7, 0.8), (0.95, 0.4)))
    best(page).to_have_text("blue")
    assert (page.input_value("#crop"), page.evaluate("scrollY")) == ("280,120,100,120", 0)
    expect(page.locator("#draw")).to_have_attribute("aria-pressed", "false")

    page.tap("#draw")
    swipe(photo, ((0.4, 0.4), (0.1, 0.1)), ((0.6, 0.6), (0.9, 0.9)))
    page.wait_for_function("() => visualViewport.scale > 1")
    assert page.input_value("#crop") == "280,120,100,120"


def test_a_slip_of_the_mouse_leaves_the_region(page):
    show(page, STRIPES)
    type_region(page, "30,0,30,30")
    drag(page.locator("#photo"), (0.1, 0.5), (0.9, 0.52))
    assert page.input_value("#crop") == "30,0,30,30"


def test_a_region_goes_with_its_photo(page):
    show(page, STRIPES)
    type_region(page, "60,0,30,30")
    best(page).to_have_text("blue")
    sent = uploads(page)
    show(page, tiny.picture("red", (90, 30)))
    expect(page.locator("#crop")).to_have_value("")
    expect(page.locator("#box")).to_be_hidden()
    assert [query for route, query in sent if route == "classify"] == [{"model": "tiny"}]


def test_the_camera_draws_the_region_and_keeps_it(page):
    open_camera(page)
    width, height = page.locator("#viewfinder").evaluate("v => [v.videoWidth, v.videoHeight]")
    page.tap("#camera")
    expect(page.locator("#photo")).to_be_visible()
    type_region(page, region := f"0,0,{width // 2},{height // 2}")
    open_camera(page)
    expect(page.locator("#box")).to_be_visible()
    assert place(page, "#box") == [0, 0, 0.5, 0.5]
    assert place(page, "#viewfinder") == [0, 0, 1, 1]
    with page.expect_request("**/classify*") as request:
        page.tap("#camera")
    assert dict(parse_qsl(urlsplit(request.value.url).query))["crop"] == region

    show(page, STRIPES)  # of another size, so the camera neither draws its region nor keeps it
    type_region(page, "0,0,30,30")
    open_camera(page)
    expect(page.locator("#box")).to_be_hidden()
    page.tap("#camera")
    best(page).to_have_text("green")
    expect(page.locator("#crop")).to_have_value("")


def test_a_camera_that_is_refused_or_unplugged_gives_advice_and_loses_nothing(page):
    show(page, STRIPES)
    type_region(page, "60,0,30,30")
    best(page).to_have_text("blue")
    sent = uploads(page)

    def nothing_is_lost(advice):
        expect(page.get_by_role("alert")).to_contain_text(advice)
        best(page).to_have_text("blue")
        expect(page.locator("#photo")).to_be_visible()
        expect(page.locator("#crop")).to_have_value("60,0,30,30")

    page.tap("#camera")
    nothing_is_lost("Allow it in the browser's settings")
    open_camera(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.locator("#viewfinder").evaluate(UNPLUG)
    nothing_is_lost("Connect it again")
    open_camera(page)
    page.locator("#viewfinder").evaluate("video => video.srcObject.getTracks()[0].stop()")
    page.tap("#camera")
    nothing_is_lost("Connect it again")
    assert "classify" not in dict(sent)


def test_the_ends_that_a_model_drops_are_marked(page):
    show(page, STRIPES)
    type_region(page, "0,0,90,30")
    expect(page.locator("#box")).to_be_visible()
    marks = expect(page.locator(".dropped:visible, #region-note:visible"))
    marks.to_have_count(0)  # this model stretches a region
    page.select_option("#model", "odd")
    expect(page.locator("#region-note")).to_contain_text("does not see the hatched ends")
    assert place(page, ".dropped", 0) == [0, 0, 1 / 3, 1]
    assert place(page, ".dropped", 1) == [2 / 3, 0, 1 / 3, 1]
    page.uncheck("#heat")
    expect(seen := page.locator("#seen")).to_be_visible()
    assert seen.evaluate(THIRDS) == [0, 1, 0, 1] * 3
    type_region(page, "80,0,50,30")  # clipped to 10 x 30
    assert place(page, ".dropped", 1) == [8 / 9, 2 / 3, 1 / 9, 1 / 3]
    type_region(page, "30,0,30,30")
    marks.to_have_count(0)


def test_a_models_own_region_is_drawn_and_named(site, page):
    *_, models = site
    manifest = tiny.write_folder(models / ".porch") / "model.toml"
    manifest.write_text(text := manifest.read_text() + "crop = [60, 0, 30, 30]\n")
    manifest = manifest.parent.rename(models / "porch") / "model.toml"
    note, error = page.locator("#region-note"), page.locator("#error")
    try:
        page.select_option("#model", "porch")
        show(page, STRIPES)
        best(page).to_have_text("blue")
        expect(page.locator("#box")).to_be_visible()
        expect(note).to_contain_text("the model's own region, 60,0,30,30")
        assert (place(page, "#box"), page.input_value("#crop")) == ([2 / 3, 0, 1 / 3, 1], "")

        choose(page, "small.png", RED)
        expect(error).to_contain_text("own region, 60,0,30,30, lies outside this photo of 40 x 30")
        drag(page.locator("#photo"), (0.1, 0.1), (0.9, 0.9))
        best(page).to_have_text("red")
        expect(note).to_be_hidden()

        manifest.write_text(text.replace("format = 1", "format = 2") + "crop_frame = [90, 30]\n")
        page.tap("#clear")
        expect(error).to_contain_text("shaped like 90 x 30, and does not fit this photo of 40 x 30")
        expect(page.locator("#box")).to_be_hidden()
        show(page, saved(Image.open(io.BytesIO(STRIPES)).resize((900, 306)), "PNG"))
        expect(note).to_contain_text("own region, 600,0,300,306")
        assert place(page, "#box") == [2 / 3, 0, 1 / 3, 1]
    finally:
        shutil.rmtree(models / "porch")


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_jpeg_that_only_xmp_turns_is_shown_as_the_server_sees_it(page, orientation):
    upright = Image.open(io.BytesIO(STRIPES))
    stored = upright.transpose(STORED[orientation])
    show(page, saved(stored, "JPEG", xmp=XMP_TURN % orientation))
    photo = page.locator("#photo")
    wait_for(lambda: photo.evaluate(THIRDS) == [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1], 60)
    drag(photo, (0.7, 0.1), (0.95, 0.9))
    best(page).to_have_text("blue")
