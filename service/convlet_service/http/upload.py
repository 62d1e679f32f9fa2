"""What every route for photos starts with: the model, the parameters and the images."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Generic
from urllib.parse import parse_qsl

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from convlet_service.core.service import Service
from convlet_service.core.version import Version
from convlet_service.errors import Refusal, quote
from convlet_service.http import document
from convlet_service.http.answers import answer
from convlet_service.http.body import read_body
from convlet_service.http.call import Call
from convlet_service.http.form import BATCH_FIELDS, IMAGE_FIELDS, Form
from convlet_service.http.parameters import Given, P
from convlet_service.ipc.messages import Reading

Image = bytes | bytearray | memoryview


@dataclass
class Upload(Generic[P]):
    call: Call
    version: Version
    options: P
    images: Sequence[Image]
    reading: Reading
    warnings: list[str]

    def answer(self, service: Service, **results: object) -> Response:
        return answer(service, self.call, self.json(**results), "application/json")

    def json(self, **results: object) -> bytes:
        prepared = self.version.prepared
        body = {"model": prepared.id, "version": prepared.version, **results}
        body["timing_ms"] = self.call.timing_ms()
        if self.warnings:
            body["warnings"] = self.warnings
        return to_json(body)


async def read_upload(
    service: Service, scope: Scope, kind: type[P], batch: bool = False
) -> Upload[P]:
    """Unless it is a `batch`, it has one image and at most one crop."""
    call, most = Call.of(scope), service.settings.max_batch if batch else 0
    query = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
    named = {name: value for name, value in query if value}
    with suppress(Refusal):  # the body may yet name the model
        call.model = service.models.find(named.get("model")).id
    service.pool.check_room()
    content_type = call.header(b"content-type")
    with closing(Form(content_type, most)) as form:
        await read_body(service, call, form.write)
    call.model, images = "", None
    if form.raw and document.is_document(form.raw, content_type, "frame" in named):
        fields, images = document.parse(form.raw, BATCH_FIELDS if batch else IMAGE_FIELDS)
        given = Given(fields.items(), query)
    else:
        given = Given(form.fields(), query)
    entry = service.models.find(given.model())
    call.model = entry.id
    options, sent = given.validate(kind), form.images() if images is None else images
    reading = given.reading(base64=images is not None, by_region=batch and len(sent) == 1)
    chosen = _choose(sent, reading, most)
    return Upload(call, entry.serving(), options, chosen, reading, given.warnings(kind))


def _choose(images: Sequence[Image], reading: Reading, most: int) -> Sequence[Image]:
    crops = reading.crops
    if not any(images):
        sentence = "The image is empty. Send it as the body, or as the form field 'image'."
        raise Refusal("missing_image", sentence)
    if most:
        if (items := max(len(images), len(crops))) > most:
            sentence = f"The batch has {items} items, over the limit of {most}. Split it."
            raise Refusal("bad_request", sentence)
        if min(len(images), len(crops)) > 1:
            sentence = "A batch is several images with one crop at most, or one with several."
            raise Refusal("bad_request", sentence)
        return images
    filled = [image for image in images if image]  # browsers also send inputs left empty
    if len(filled) > 1:
        sentence = f"The request holds {len(filled)} images. Send one, or use /classify/batch."
        raise Refusal("bad_request", sentence)
    if len(crops) > 1:
        boxes = quote(list(map(str, crops)))
        raise Refusal("invalid_parameter", f"crop is {boxes}. Give one, or use /classify/batch.")
    return filled
