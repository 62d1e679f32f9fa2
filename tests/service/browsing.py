"""The web page in headless Chromium, behind an API key, and ways to use it."""

from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.browser import chromium
from tests.service.harness import Server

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
# What a browser does to a camera's track when the cable is pulled.
UNPLUG = """(video) => {
    const [track] = video.srcObject.getTracks();
    track.stop();
    track.dispatchEvent(new Event("ended"));
}"""
XMP_TURN = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syn'
    b'tax-ns#"><rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%d"/>'
    b"</rdf:RDF></x:xmpmeta>"
)
# Under a prefix, and with a limit on uploads. While the file "down" exists, so is the server.
NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        client_max_body_size 20k;
        if (-f {folder}/down) {{ return 502; }}
        location /vision/ {{ proxy_pass {url}/; }}
    }}
}}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    settings = {"workers": 1, "api_key": "key", "default_model": "tiny", "watch_interval": 0.05}
    camera = "--use-fake-device-for-media-stream"
    tiny.write_folder(models / "tiny")
    (tiny.write_folder(models / "odd") / "labels.txt").write_text(f"{MARKUP}\n{'g' * 99}\nblue\n")
    with (models / "odd" / "model.toml").open("a") as manifest:
        manifest.write('resize = "fill"\n')
    expect.set_options(timeout=60_000)
    with chromium(camera) as browser, Server("--models", models, **settings) as server:
        yield browser, server, models


@pytest.fixture(scope="module")
def tab(site):
    """One tab serves a whole test file, since each new one starts a renderer process."""
    browser, server, _ = site
    login, phone = {"username": "", "password": "key"}, {"width": 360, "height": 740}
    options = {"http_credentials": login, "viewport": phone, "has_touch": True, "is_mobile": True}
    with browser.new_context(base_url=server.url, **options) as context:
        tab, requests, errors = context.new_page(), [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.add_init_script(HURRY)
        yield tab, requests, errors


@pytest.fixture
def page(tab):
    """The page, freshly loaded. It must raise no error, and ask nothing of any other host."""
    page, requests, errors = tab
    requests.clear()
    errors.clear()
    page.unroute_all(behavior="ignoreErrors")
    page.context.set_offline(False)
    page.context.clear_permissions()
    page.context.grant_permissions(["clipboard-read"])
    page.goto(f"/?visit={uuid4()}")  # a reload would restore the zoom and the scroll position
    expect(page.locator("#model")).to_have_value("tiny")
    yield page
    assert errors == []
    assert [r for r in requests if not r.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def best(page):
    return expect(page.locator("#scores .label").first)


def show(page, content):
    """Chooses a photo, and waits for all that follows from it."""
    choose(page, "photo", content)
    expect(page.locator("#seen-note")).to_contain_text("Red is")
    expect(page.locator("#photo")).to_be_visible()


def type_region(page, text):
    page.fill("#crop", text)
    page.keyboard.press("Enter")


def uploads(page):
    """A list that gets the route and the query of each photo that is sent from now on."""
    sent = []

    def note(request):
        if request.method == "POST":
            url = urlsplit(request.url)
            sent.append((url.path.rpartition("/")[2], dict(parse_qsl(url.query))))

    page.on("request", note)
    return sent


def some_polls_later(page):
    """The page looks at the models again and again, and that is when it would resend a photo."""
    for _ in range(4):
        page.wait_for_event("requestfinished", lambda request: "/models?" in request.url)


def place(page, selector, nth=0):
    """An element's left, top, width and height, as shares of the picture's."""
    frame = page.locator("#frame").bounding_box()
    x, y, width, height = page.locator(selector).nth(nth).bounding_box().values()
    pixels = (x - frame["x"], y - frame["y"], width, height)
    sides = (frame["width"], frame["height"]) * 2
    return pytest.approx([a / b for a, b in zip(pixels, sides, strict=True)], abs=0.02)


def open_camera(page):
    page.context.grant_permissions(["camera"])
    page.tap("#camera")
    expect(page.locator("#camera")).to_have_text("Take the picture")
    page.locator("#viewfinder").evaluate("video => video.play()")
