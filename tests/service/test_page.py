"""The web page and /docs in headless Chromium, behind an API key."""

import io
import shutil
import signal
from urllib.parse import parse_qsl, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests import tiny
from tests.browser import chromium, drag, drop, swipe
from tests.deploy.tools import free_port, listens, running
from tests.image.samples import STORED, saved, turned
from tests.service.clients import RED, STRIPES, frozen, noise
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


@pytest.fixture
def page(site):
    browser, server, _ = site
    login, phone = {"username": "", "password": "key"}, {"width": 360, "height": 740}
    options = {"http_credentials": login, "viewport": phone, "has_touch": True}
    options |= {"base_url": server.url, "is_mobile": True, "permissions": ["clipboard-read"]}
    with browser.new_context(**options) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(HURRY)
        page.goto("/")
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


def test_what_is_no_photo_is_called_that(page):
    files = [(b"plain", "text"), (rb"{\rtf1 a}", "text"), (b"", "an empty file"), (b"{}", "text")]
    for content, kind in files:
        choose(page, "notes.png", content)
        expect(page.locator("#error")).to_contain_text(f"This is {kind}, not a supported image")


def test_docs_need_no_internet(page):
    page.goto("/docs")
    expect(page.locator(".opblock-summary-path").first).to_contain_text("classify")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    page.locator(".opblock-summary-path").first.click()
    expect(page.get_by_text("How many classes to give at most.").first).to_be_visible()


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


def test_the_answer_stays_when_the_layer_times_fail_and_they_come_later(page):
    page.route("**/models/tiny*", lambda route: route.abort())
    with page.expect_event("requestfailed"):
        choose(page, "red.png", RED)
    expect(page.locator("#seen-note")).to_contain_text("“red”")
    best(page).to_have_text("red")
    expect(page.locator("#profile")).to_be_hidden()
    page.unroute_all()
    expect(page.locator("#profile")).to_be_visible()


def test_a_refused_login_speaks_to_a_person(site):
    headers = {"accept": "text/html", "authorization": "Basic eDp5"}
    assert "key as the password" in site[1].client.get("/", headers=headers).json()["error"]


def test_a_login_in_the_address_loads_the_styles_and_the_reference(site):
    browser, server, _ = site
    with browser.new_page() as page:
        page.goto(server.url.replace("//", "//me:key@"))
        expect(page.locator("main")).to_have_css("display", "grid")
        assert page.locator("h1 img").evaluate("image => image.naturalWidth")
        page.select_option("#model", "tiny")
        choose(page, "red.png", RED)
        best(page).to_have_text("red")
        page.get_by_role("link", name="API").click()
        page.locator(".opblock-summary-path[data-path='/models']").click()
        for button in ("Try it out", "Execute"):
            page.get_by_role("button", name=button).click()
        expect(page.locator(".live-responses-table")).to_contain_text('"tiny"')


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


def test_a_blank_photo_is_called_that(page):
    show(page, tiny.picture("black"))
    expect(page.locator("#answer")).to_contain_text("almost no detail", use_inner_text=True)
    show(page, STRIPES)
    expect(page.locator("#blank")).to_be_hidden()


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_jpeg_that_only_xmp_turns_is_shown_as_the_server_sees_it(page, orientation):
    upright = Image.open(io.BytesIO(STRIPES))
    stored = upright.transpose(STORED[orientation])
    show(page, saved(stored, "JPEG", xmp=XMP_TURN % orientation))
    photo = page.locator("#photo")
    wait_for(lambda: photo.evaluate(THIRDS) == [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1], 60)
    drag(photo, (0.7, 0.1), (0.95, 0.9))
    best(page).to_have_text("blue")


def test_a_file_is_read_once(page, tmp_path):
    (file := tmp_path / "red.png").write_bytes(RED)
    page.set_input_files("#file", file)
    expect(page.locator("#seen-note")).to_contain_text("Red is")
    file.write_bytes(STRIPES)
    page.select_option("#model", "odd")
    best(page).to_have_text(MARKUP)
    file.unlink()
    page.select_option("#model", "tiny")
    best(page).to_have_text("red")


def test_a_dropped_folder_is_called_that(page, tmp_path):
    drop(page.locator("#invitation"), tmp_path)
    expect(page.locator("#error")).to_contain_text("This is a folder")


def test_behind_nginx_a_photo_too_large_is_sent_once_and_an_outage_passes(site, page, tmp_path):
    port, down = free_port(), tmp_path / "down"
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, folder=tmp_path, url=site[1].url))
    with running("nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
        wait_for(lambda: listens(port))
        page.goto(f"http://127.0.0.1:{port}/vision/")
        show(page, RED)
        sent = uploads(page)
        choose(page, "large.png", noise())
        expect(page.locator("#error")).to_contain_text("too large")
        some_polls_later(page)
        assert len(sent) == 1

        down.touch()
        choose(page, "blue.png", tiny.picture("blue"))
        expect(page.locator("#error")).to_contain_text("does not answer")
        down.unlink()
        best(page).to_have_text("blue")


def test_a_view_that_fails_is_tried_again_and_the_last_one_is_gone(page):
    show(page, STRIPES)
    page.route("**/explain*", lambda route: route.abort())
    type_region(page, "60,0,30,30")
    expect(page.locator("#seen-note")).to_contain_text("The page will")
    expect(page.locator("#seen")).to_be_hidden()
    page.unroute_all()
    expect(page.locator("#seen-note")).to_contain_text("“blue”")
    expect(page.locator("#seen")).to_be_visible()


def test_a_photo_that_breaks_a_worker_gets_one_more_try_and_no_false_promise(page):
    failure = {"error": "The worker ended.", "code": "worker_failed"}
    page.route("**/classify*", lambda route: route.fulfill(status=500, json=failure))
    sent = uploads(page)
    choose(page, "red.png", RED)
    expect(page.locator("#error")).to_have_text("The worker ended.")
    some_polls_later(page)
    assert [route for route, _ in sent] == ["classify"] * 2


def test_nothing_of_the_last_model_shows_during_a_switch(page):
    show(page, RED)
    expect(page.locator("#profile")).to_be_visible()
    held = []
    for pattern in ("**/models/odd*", "**/classify*"):
        page.route(pattern, lambda route: held.append(route))
    page.select_option("#model", "odd")
    for selector in ("#profile", "#seen", "#scores"):
        expect(page.locator(selector)).to_be_hidden()
    page.unroute_all()


def test_a_switch_sends_the_photo_once_and_the_pressed_class_stays(page):
    show(page, STRIPES)
    sent = uploads(page)
    page.select_option("#model", "odd")
    expect(page.locator("#scores")).to_contain_text(MARKUP)
    (blue := page.get_by_role("button", name="blue")).press("Enter")
    some_polls_later(page)
    assert [route for route, _ in sent].count("classify") == 1
    expect(blue).to_be_focused()
    expect(page.locator("#seen-note")).to_contain_text("“blue”")


def test_a_pressed_class_is_marked_and_a_low_score_is_no_find(page):
    show(page, RED)
    page.uncheck("#heat")
    page.get_by_role("button", name="blue < 0.1%").tap()
    expect(page.locator("#seen-note")).to_contain_text("It did not find “blue”")
    expect(page.locator("#scores").get_by_role("button", pressed=True)).to_contain_text("blue")
    expect(page.get_by_text("Press one for its heat map")).to_be_visible()


def test_a_model_that_is_unknown_or_removed_is_named(site, page):
    *_, models = site
    notices = page.locator("#notices")
    page.goto("/?model=later")
    expect(notices).to_contain_text("no model “later”, so tiny is used")
    choose(page, "red.png", RED)
    best(page).to_have_text("red")
    tiny.write_folder(models / ".later", shift=1).rename(models / "later")
    try:
        best(page).to_have_text("green")
        expect(notices).to_be_empty()
    finally:
        shutil.rmtree(models / "later")
    expect(notices).to_contain_text("no model “later”, so tiny is used")
    notices.get_by_role("button").tap()
    expect(notices).to_be_empty()


def test_a_model_that_was_never_chosen_gives_way_to_one_that_works(page):
    def serve(**states):
        error = {"failed": "it is damaged"}
        models = [{"id": id, "state": s, "error": error.get(s)} for id, s in states.items()]
        page.route("**/models?", lambda route: route.fulfill(json={"models": models}))

    serve(bad="loading", tiny="loading")
    page.reload()
    expect(page.locator("#model")).to_have_value("bad")
    choose(page, "red.png", RED)
    serve(bad="failed", odd="ready", tiny="ready")
    best(page).to_have_text(MARKUP)
    serve(bad="failed", tiny="ready")
    expect(page.locator("#notices")).to_contain_text("no model “odd”, so tiny is used")
