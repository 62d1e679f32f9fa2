"""The findings as one HTML page that holds its own thumbnails and runs no script."""

import base64
import html
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from PIL import Image

from convlet.image import Preprocess
from convlet.tools.photos import Region, map_photos, sample_evenly
from convlet.tools.teach.findings import ClassResult, Findings, Mistake
from convlet.tools.teach.framing import as_seen, whole

THUMBNAIL = 240
SHOWN_WHOLE = 3  # photos that are also shown whole
PER_CONFUSION = 4
SHOWN_CONFLICTS = 50  # the others are listed without their picture

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 16px/1.45 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.5rem 0 .5rem; font-size: 1.25rem }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); gap: 1rem }
figure { margin: 0; font-size: .875rem }
figure img { display: block; width: 100%; aspect-ratio: 1; object-fit: contain;
  margin-bottom: .25rem; border-radius: 6px; background: #8882 }
small, meter { display: block; width: 100% }
small { opacity: .7 }
table { width: 100%; border-collapse: collapse }
th, td { padding: .4rem .75rem .4rem 0; border-bottom: 1px solid #8884; text-align: left }
th { overflow-wrap: normal }
td img { width: 4.5rem; height: 4.5rem; margin: 2px; object-fit: cover; border-radius: 4px;
  vertical-align: middle }
</style>
"""


class _Html(str):
    """Markup. Every other string is text, and is escaped on its way into an element."""


def render(title: str, found: Findings, images: Path, preprocess: Preprocess) -> bytes:
    """Photos are named by their paths below `images`, and shown as the model sees them."""
    confused = [(c, _mistaken(found.mistakes, c.actual, c.predicted)) for c in found.confusions]
    shown = {
        *(result.example for result in found.classes),
        *(mistake.photo for mistake in found.suspects),
        *(photo for photo, _ in (*found.outliers, *found.misplaced)),
        *(photo for _, photos in confused for photo in photos),
        *(copies[0] for copies in found.conflicts[:SHOWN_CONFLICTS]),
    }
    framed = sample_evenly([result.example for result in found.classes], SHOWN_WHOLE)
    seen = _thumbnails(shown, lambda photo: as_seen(photo, preprocess))
    uncut = _thumbnails(framed, lambda photo: whole(photo, THUMBNAIL))

    def name(photo: Region | str) -> str:
        return os.path.relpath(str(photo), images if images.is_dir() else images.parent)

    def picture(photo: Region, thumbnails: dict[Region, str] = seen) -> _Html:
        if not (data := thumbnails.get(photo)):
            return _Html()
        label = html.escape(name(photo))
        return _Html(f'<img src="data:image/jpeg;base64,{data}" alt="{label}" title="{label}">')

    def card(photo: Region, *caption: str) -> _Html:
        return _tag("figure", picture(photo), _tag("figcaption", *caption))

    summary = f"{len(found.classes)} classes from {found.photos} photos, on {found.base}."
    if found.repeats:
        summary += f" Copies within a class, used only once: {found.repeats}."
    page = [_tag("title", title), _tag("h1", title)]
    page += [_tag("p", _tag("mark", f"Warning: {warning}")) for warning in found.warnings]
    page += [_tag("p", _tag("b", verdict)) for verdict in found.verdicts]
    page += [_tag("p", summary, " Each photo was judged by a layer that had not seen it.")]
    page += _gallery(
        "Photos most likely to be in the wrong folder",
        [
            card(
                m.photo,
                *("In ", _name(m.actual), ", but looks like ", _name(m.predicted)),
                f" ({m.score:.0%})",
                _tag("small", name(m.photo)),
            )
            for m in found.suspects
        ],
    )
    page += _gallery(
        "Photos that are unlike the rest of their class",
        [card(p, "In ", _name(label), _tag("small", name(p))) for p, label in found.outliers],
    )
    page += _gallery(
        'Photos in the "unknown" folder that look like a class',
        [
            card(p, "Looks like ", _name(label), _tag("small", name(p)))
            for p, label in found.misplaced
        ],
    )
    page += _table(
        "Commonest confusions",
        ("Folder", "Taken for", "Photos", "Examples"),
        [
            (_name(c.actual), _name(c.predicted), str(c.count), _tag("div", *map(picture, photos)))
            for c, photos in confused
        ],
    )
    page += _gallery(
        "Accuracy of each class, the weakest first",
        [card(c.example, _name(c.name), *_accuracy(c)) for c in found.classes],
    )
    page += _gallery(
        "What the model sees",
        [
            _tag("figure", picture(photo, thumbnails), _tag("figcaption", caption))
            for photo in framed
            for thumbnails, caption in ((uncut, "The photo"), (seen, "The model's input"))
        ],
    )
    page += _table(
        "The same photo in several classes, left out",
        ("Photo", "Files"),
        [
            (picture(copies[0]), _tag("div", *(_tag("div", name(photo)) for photo in copies)))
            for copies in found.conflicts
        ],
    )
    skipped = [(name(item.file), item.error) for item in found.skipped]
    page += _table("Skipped files", ("File", "Reason"), skipped)
    return (_HEAD + "\n".join(page) + "\n").encode(errors="replace")


def _mistaken(mistakes: Iterable[Mistake], actual: str, predicted: str) -> list[Region]:
    photos = [m.photo for m in mistakes if (m.actual, m.predicted) == (actual, predicted)]
    return photos[:PER_CONFUSION]


def _thumbnails(
    photos: Iterable[Region], view: Callable[[Region], Image.Image]
) -> dict[Region, str]:
    """JPEGs in base 64, without the photos' metadata."""

    def encode(photo: Region) -> str:
        image, file = view(photo), io.BytesIO()
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        image.save(file, "JPEG")
        return base64.b64encode(file.getvalue()).decode()

    photos = set(photos)
    encoded = zip(photos, map_photos(encode, photos), strict=True)
    return {photo: data for photo, data in encoded if isinstance(data, str)}


def _tag(tag: str, *children: str) -> _Html:
    inner = "".join(c if isinstance(c, _Html) else html.escape(c) for c in children)
    return _Html(f"<{tag}>{inner}</{tag}>")


def _name(label: str) -> _Html:
    """Isolated, so that a right-to-left name does not reorder the words around it."""
    return _tag("strong", _tag("bdi", label))


def _accuracy(result: ClassResult) -> list[_Html]:
    photos = f"{result.photos} photo{'s' * (result.photos > 1)}"
    if result.accuracy is None:
        return [_tag("small", f"{photos}: {result.unmeasured}")]
    meter = f'<meter value="{result.accuracy:.3f}" low="0.5" high="0.8" optimum="1"></meter>'
    return [_Html(meter), _tag("small", f"{result.accuracy:.0%} of {photos}")]


def _gallery(heading: str, cards: list[_Html]) -> list[_Html]:
    return [_tag("h2", heading), _tag("section", *cards)] if cards else []


def _table(heading: str, columns: Iterable[str], rows: Iterable[Iterable[str]]) -> list[_Html]:
    body = [_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows]
    head = _tag("tr", *(_tag("th", column) for column in columns))
    return [_tag("h2", heading), _tag("table", head, *body)] if body else []
