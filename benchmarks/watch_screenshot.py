"""Retakes docs/images/watch.png. The camera's scene is drawn here, and the answers are real.

python -m benchmarks.watch_screenshot
"""

import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance
from playwright.sync_api import expect

from convlet.image.regions import Box
from convlet_watch.cameras.frame import Frame
from tests.browser import chromium
from tests.watch.cameras import WebCamera, jpeg
from tests.watch.harness import Watch, write_config

DOOR = Box(430, 215, 420, 350)


def house(raised: float, light: float = 1) -> bytes:
    """With its garage door raised by this share."""
    picture = Image.new("RGB", (1280, 720), "#bfdcf2")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 520, 1280, 720), "#7fae62")
    draw.rectangle((1105, 380, 1135, 560), "#6b4f37")
    for x, y in (1050, 330), (1180, 320), (1115, 240):
        draw.circle((x, y), 100, "#4f8a4b")
    draw.rectangle((130, 200, 900, 545), "#ead9bd")
    draw.polygon([(80, 205), (230, 60), (800, 60), (950, 205)], "#9b5546")
    for x in 190, 285:
        draw.rectangle((x, 290, x + 95, 420), "#8db8d6", "white", 8)
    draw.polygon([(460, 545), (820, 545), (960, 720), (330, 720)], "#b9b6b0")
    draw.rectangle((460, 255, 820, 545), "#2b2d33", "white", 8)
    draw.rounded_rectangle((555, 375, 725, 460), 28, "#1d2733", "#c8413a", 12)
    for x in 540, 700:
        draw.rounded_rectangle((x, 490, x + 40, 538), 8, "#111111")
    draw.rounded_rectangle((525, 435, 755, 512), 22, "#c8413a")
    for x in 560, 720:
        draw.circle((x, 468), 15, "#f4ecc6")
    for y in range(262, round(540 - 280 * raised) - 20, 35):
        draw.rectangle((467, y, 813, y + 35), "#dfe3e8", "#a9b0b9", 2)
    return jpeg(ImageEnhance.Brightness(picture).enhance(light))


def main(folder: Path) -> None:
    for state, raised in ("open", 0.9), ("shut", 0):
        (photos := folder / "photos/Garage" / state).mkdir(parents=True)
        for light in 0.7, 0.85, 1:
            [photo] = Frame(house(raised, light)).cut([DOOR])
            (photos / f"{state}-{light}.jpg").write_bytes(photo)
    with WebCamera(house(0)) as camera, chromium() as browser:
        cameras = {"Drive": {"source": camera.url(), "every": 0.5}}
        sensors = {"Garage": {"camera": "Drive", "crop": list(DOOR)}}
        with Watch(write_config(folder, cameras=cameras, sensors=sensors)) as watch:
            watch.teach("Garage")
            watch.wait_until({"Garage": "shut"})
            for raised in 0.35, 0.6, 0.9:
                camera.picture = house(raised, 0.6 if raised < 0.9 else 1)
                watch.wait_for_frames("Drive", 3)
            page = browser.new_page(viewport={"width": 1100, "height": 600})
            page.goto(watch.url)
            expect(page.locator(".state")).to_have_text("open")
            page.wait_for_timeout(1000)
            page.screenshot(path="docs/images/watch.png", full_page=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
