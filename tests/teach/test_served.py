"""From photos to HTTP and a browser, with a class whose name looks like markup."""

import json
import shlex
import shutil

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.browser import chromium
from tests.service.harness import Server, wait_for
from tests.teach.folders import shade, write_classes

NAME = '<b>猫 & "x"'


@pytest.fixture
def output(teach, photos):
    """The name is in every section of the report."""
    write_classes(photos, {NAME: "lime", "warm": "orangered", "cold": "royalblue"}, count=8)
    (photos / NAME / "<i>.png").write_bytes(shade("royalblue", 11))
    (photos / NAME / "<u>.png").write_bytes(b"")
    shutil.copy(photos / NAME / "0.png", photos / "warm" / "twin.png")
    return teach()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab for each test, because the server's page goes on asking for the models."""
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        yield page


def test_it_is_served_and_replaced_while_it_serves(output, teach, cli, page, photos, out):
    def answer():
        reply = server.classify(tiny.picture("lime"), model="door")
        assert reply.status_code == 200
        return reply.json()["predictions"][0]["label"]

    assert f"{NAME} -> cold" in output
    assert NAME in cli("classify", photos / NAME / "1.png", "--model", out)[1]
    evaluation = json.loads(cli("eval", out, "--images", photos, "--json")[1])
    assert {"actual": NAME, "predicted": "cold", "count": 1} in evaluation["confusions"]
    with Server("--models", out.parent, workers=1, watch_interval=0.1) as server:
        assert answer() == NAME
        page.goto(server.url)
        expect(page.locator("#model")).to_have_value("door", timeout=60_000)
        page.set_input_files("input[type=file]", photos / NAME / "1.png")
        expect(page.get_by_text(NAME, exact=True)).to_be_visible(timeout=60_000)
        (photos / NAME).rename(photos / "green")
        undo = teach("--force").split("replaced with: convlet ")[1]
        wait_for(lambda: answer() == "green")
        cli(*shlex.split(undo))
        wait_for(lambda: answer() == NAME)


def test_the_name_stays_text_in_the_report(output, page, out):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := (out / "report.html").as_uri())
    assert requests == [url] and page.locator("h2").count() == 7
    assert page.locator("bdi b, small b, td b, i, u").count() == 0
    assert page.locator("figcaption").first.inner_text().startswith(f"In {NAME}, but looks like")
    assert page.locator("img").first.get_attribute("alt") == f"{NAME}/<i>.png"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
