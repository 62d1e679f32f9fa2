"""The web page and /docs in headless Chromium, behind an API key."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import tiny
from tests.service.clients import RED
from tests.service.harness import Server

MARKUP = "<img src=x onerror=alert(1)>"
HAND_OVER = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "photo.png"));
    document.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data})
        : new ClipboardEvent(kind, {clipboardData: data}));
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    tiny.write_folder(models / "tiny")
    (tiny.write_folder(models / "odd") / "labels.txt").write_text(f"{MARKUP}\n{'g' * 99}\nblue\n")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with (
        Server("--models", models, workers=1, api_key="key", default_model="tiny") as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as browser,
    ):
        yield browser, server.url


@pytest.fixture
def page(site):
    browser, url = site
    login, phone = {"username": "", "password": "key"}, {"width": 360, "height": 740}
    with browser.new_context(base_url=url, http_credentials=login, viewport=phone) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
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
    page.locator(".layer").first.hover()
    expect(page.locator("#layer-detail")).to_contain_text("conv1")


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
