"""The web page and /docs in headless Chromium, behind an API key."""

import io
import shutil
import signal

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests import tiny
from tests.browser import chromium
from tests.image.samples import turned
from tests.service.clients import RED, STRIPES, frozen
from tests.service.harness import Server, wait_for

MARKUP = "<img src=x onerror=alert(1)>"
HAND_OVER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "photo.png"));
    document.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data})
        : new ClipboardEvent(kind, {clipboardData: data}));
}"""
# The page's timers, ten times as fast.
HURRY = "{ const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, ms / 10) }"
THIRDS = """(image) => {
    const canvas = new OffscreenCanvas(3, 1).getContext("2d");
    canvas.imageSmoothingEnabled = false;
    canvas.drawImage(image, 0, 0, 3, 1);
    return [...canvas.getImageData(0, 0, 3, 1).data].map((level) => Math.round(level / 255));
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    settings = {"workers": 1, "api_key": "key", "default_model": "tiny", "watch_interval": 0.05}
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    tiny.write_folder(models / "tiny")
    (tiny.write_folder(models / "odd") / "labels.txt").write_text(f"{MARKUP}\n{'g' * 99}\nblue\n")
    expect.set_options(timeout=60_000)
    with chromium(*camera) as browser, Server("--models", models, **settings) as server:
        yield browser, server, models


@pytest.fixture
def page(site):
    browser, server, _ = site
    url = server.url
    login, phone = {"username": "", "password": "key"}, {"width": 360, "height": 740}
    options = {"http_credentials": login, "viewport": phone, "has_touch": True}
    with browser.new_context(base_url=url, permissions=["clipboard-read"], **options) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(HURRY)
        page.goto("/")
        expect(page.locator("#model")).to_have_value("tiny")
        yield page
    assert errors == []
    assert [r for r in requests if not r.startswith((url, "blob:", "data:"))] == []


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def test_drop_and_paste_show_scores_and_layers(page):
    for kind, colour in (("drop", "green"), ("paste", "blue")):
        page.evaluate(HAND_OVER, [kind, list(tiny.picture(colour))])
        expect(page.locator("#scores .label").first).to_have_text(colour)
    expect(page.locator("#photo")).to_be_visible()
    widths = [bar.bounding_box()["width"] for bar in page.locator(".fill").all()]
    assert widths[0] > 10 * widths[1]
    expect(page.locator("#seen-note")).to_contain_text("“blue”")
    assert page.locator("#seen").evaluate("image => image.naturalWidth") == tiny.SIZE


def test_names_stay_text_and_fit_a_phone(page):
    choose(page, f"{MARKUP}.png", RED)
    page.select_option("#model", "odd")
    expect(page.locator("#scores .label").first).to_have_text(MARKUP)
    expect(page.locator("#file-name")).to_have_text(f"{MARKUP}.png")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_refusal_is_shown(page):
    choose(page, "notes.png", b"plain text")
    expect(page.locator("#error")).to_contain_text("not a supported image")


def test_docs_need_no_internet(page):
    page.goto("/docs")
    expect(page.locator(".opblock-summary-path").first).to_contain_text("classify")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    page.locator(".opblock-summary-path").first.click()
    expect(page.get_by_text("How many classes to give at most.").first).to_be_visible()


def best(page):
    return expect(page.locator("#scores .label").first)


def test_the_list_follows_the_models_and_says_why_one_failed(site, page):
    *_, models = site
    options, notices = page.locator("#model option"), page.locator("#notices")
    labels = tiny.write_folder(models / ".new", shift=1) / "labels.txt"
    labels.write_text("one\n")
    labels = labels.parent.rename(models / "new") / "labels.txt"
    expect(notices).to_contain_text("new did not load")
    expect(notices).to_contain_text("1 labels")
    page.locator("#model").focus()
    page.keyboard.press("Home")
    choose(page, "red.png", RED)
    expect(page.locator("#error")).to_contain_text("did not load")

    labels.write_text("\n".join(tiny.LABELS))
    best(page).to_have_text("green")  # the photo that waited is sent by itself
    expect(page.locator("#error")).to_be_hidden()
    expect(page.locator("#photo")).to_be_visible()
    expect(notices).to_be_empty()
    page.reload()
    expect(page.locator("#model")).to_have_value("new")

    labels.write_text("one\n")
    expect(notices).to_contain_text("The update of new did not load")
    shutil.rmtree(models / "new")
    expect(options).to_have_text(["odd", "tiny"])
    expect(page.locator("#model")).to_have_value("tiny")


def test_a_photo_given_while_the_model_loads_is_answered_later(site, page):
    _, server, models = site
    tiny.write_folder(models / ".slow").rename(models / "slow")
    with frozen(wait_for(server.compilers)):
        page.select_option("#model", label="slow (loading)")
        choose(page, "red.png", RED)
        expect(page.locator("#error")).to_contain_text("still loading")
    best(page).to_have_text("red")
    shutil.rmtree(models / "slow")


def test_a_paused_or_stopped_server_leaves_no_old_answer(site, page):
    _, server, _ = site
    choose(page, "red.png", RED)
    best(page).to_have_text("red")
    server.process.send_signal(signal.SIGSTOP)
    try:
        choose(page, "blue.png", tiny.picture("blue"))
        expect(page.locator("#scores li")).to_have_count(0)
        expect(page.locator("#error")).to_contain_text("does not answer")
    finally:
        server.process.send_signal(signal.SIGCONT)
    best(page).to_have_text("blue")

    page.context.set_offline(True)
    choose(page, "red.png", RED)
    expect(page.locator("#error")).to_contain_text("does not answer")
    page.context.set_offline(False)
    best(page).to_have_text("red")
    expect(page.locator("#notices")).to_be_empty()


def test_every_format_has_a_whole_upright_preview(page):
    upright, heic = Image.open(io.BytesIO(STRIPES)), io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(upright).save(heic)
    turns = [("TIFF", 1), ("WEBP", 6), ("WEBP", 3), ("JPEG", 8)]
    for content in (heic.getvalue(), *(turned(upright, *turn) for turn in turns)):
        choose(page, "photo", content)
        expect(photo := page.locator("#photo")).to_be_visible()
        assert photo.evaluate(THIRDS) == [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1]
    choose(page, "portrait.jpg", tiny.picture("red", (300, 900), "JPEG"))
    expect(photo).to_be_visible()
    shown, frame = photo.bounding_box(), page.locator("#frame").bounding_box()
    assert shown["height"] == pytest.approx(3 * shown["width"], abs=1)
    assert shown == pytest.approx(frame, abs=1) and shown["y"] + shown["height"] < 740


def test_a_region_is_dragged_or_typed_and_copied(page):
    large, file = Image.open(io.BytesIO(STRIPES)).resize((1800, 600)), io.BytesIO()
    large.save(file, "PNG")
    choose(page, "stripes.png", file.getvalue())
    expect(page.locator("#photo")).to_be_visible()
    x, y, width, height = page.locator("#photo").bounding_box().values()
    page.mouse.move(x + 0.7 * width, y + 0.5 * height)
    page.mouse.down()
    page.mouse.move(x + width + 20, y - 20)
    page.mouse.up()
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


def test_the_answer_stays_when_the_layer_times_fail(page):
    page.route("**/models/tiny*", lambda route: route.abort())
    with page.expect_event("requestfailed"):
        choose(page, "red.png", RED)
    expect(page.locator("#seen-note")).to_contain_text("“red”")
    best(page).to_have_text("red")
    expect(page.locator("#profile")).to_be_hidden()


def test_a_refused_login_speaks_to_a_person(site):
    headers = {"accept": "text/html", "authorization": "Basic eDp5"}
    assert "key as the password" in site[1].client.get("/", headers=headers).json()["error"]
