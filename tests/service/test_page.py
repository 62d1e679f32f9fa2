"""The web page and /docs: photos, answers, models and outages."""

import io
import shutil
import signal

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests import tiny
from tests.browser import drop
from tests.deploy.tools import free_port, listens, running
from tests.image.samples import turned
from tests.service import browsing
from tests.service.browsing import (
    HAND_OVER,
    MARKUP,
    NGINX,
    THIRDS,
    best,
    choose,
    show,
    some_polls_later,
    type_region,
    uploads,
)
from tests.service.clients import RED, STRIPES, frozen, noise
from tests.service.harness import wait_for

site, tab, page = browsing.site, browsing.tab, browsing.page  # the fixtures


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


def test_a_blank_photo_is_called_that(page):
    show(page, tiny.picture("black"))
    expect(page.locator("#answer")).to_contain_text("almost no detail", use_inner_text=True)
    show(page, STRIPES)
    expect(page.locator("#blank")).to_be_hidden()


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
