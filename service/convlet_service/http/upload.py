"""The first step of every image route: finding the request's model, parameters and images."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Generic
from urllib.parse import parse_qsl

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from convlet_service.core.service import Service
from convlet_service.core.version import ModelVersion
from convlet_service.errors import RequestError, quote
from convlet_service.http import document
from convlet_service.http.answers import answer
from convlet_service.http.body import read_body
from convlet_service.http.call import HttpCall
from convlet_service.http.form import BATCH_FIELDS, IMAGE_FIELDS, Form
from convlet_service.http.parameters import P, RawParameters
from convlet_service.ipc.messages import ImageSpec

Image = bytes | bytearray | memoryview


@dataclass
class Upload(Generic[P]):
    call: HttpCall
    version: ModelVersion
    options: P
    images: Sequence[Image]
    spec: ImageSpec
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
    """Reads and validates a request. Only a `batch` may have several images or crops."""
    call, most = HttpCall.of(scope), service.settings.max_batch if batch else 0
    query = parse_qsl(scope["query_string"].decode(errors="replace"), keep_blank_values=True)
    named = {name: value for name, value in query if value}
    with suppress(RequestError):  # the body may yet name the model
        call.model = service.models.find(named.get("model")).id
    service.pool.check_room()
    content_type = call.header(b"content-type")
    with closing(Form(content_type, most)) as form:
        await read_body(service, call, form.write)
    call.model, images = "", None
    if form.raw and document.is_document(form.raw, content_type, "frame" in named):
        fields, images = document.parse(form.raw, BATCH_FIELDS if batch else IMAGE_FIELDS)
        given = RawParameters(fields.items(), query)
    else:
        given = RawParameters(form.fields(), query)
    entry = service.models.find(given.model())
    call.model = entry.id
    options, sent = given.validate(kind), form.images() if images is None else images
    spec = given.spec(base64=images is not None, by_region=batch and len(sent) == 1)
    chosen = _choose(sent, spec, most)
    return Upload(call, entry.serving(), options, chosen, spec, given.warnings(kind))


def _choose(images: Sequence[Image], spec: ImageSpec, most: int) -> Sequence[Image]:
    crops = spec.crops
    if not any(images):
        message = "The image is empty. Send it as the body, or as the form field 'image'."
        raise RequestError("missing_image", message)
    if most:
        if (items := max(len(images), len(crops))) > most:
            message = f"The batch has {items} items, over the limit of {most}. Split it."
            raise RequestError("bad_request", message)
        if min(len(images), len(crops)) > 1:
            message = "A batch is several images with one crop at most, or one with several."
            raise RequestError("bad_request", message)
        return images
    filled = [image for image in images if image]  # browsers also send inputs left empty
    if len(filled) > 1:
        message = f"The request holds {len(filled)} images. Send one, or use /classify/batch."
        raise RequestError("bad_request", message)
    if len(crops) > 1:
        boxes = quote(list(map(str, crops)))
        raise RequestError(
            "invalid_parameter", f"crop is {boxes}. Give one, or use /classify/batch."
        )
    return filled
