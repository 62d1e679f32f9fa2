"""Folders of one-colour photos, which the tiny model tells apart."""

from PIL import ImageColor

from tests import tiny


def shade(colour, number, format="PNG") -> bytes:
    """A different photo for each number."""
    channels = ImageColor.getrgb(colour)
    darker = tuple(max(value - 3 * ((number + at) % 7), 0) for at, value in enumerate(channels))
    return tiny.picture(darker, (40 + number, 30), format)


def write_classes(folder, colours, count=4):
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (folder / name / f"{number}.png").write_bytes(shade(colour, number))
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
