"""Finds the images and the fields in a body as it streams in."""

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from convlet_service.errors import RequestError, quote

IMAGE_FIELDS = ("image", "file")
BATCH_FIELDS = ("images", *IMAGE_FIELDS)
_MAX_PARTS = 32  # beside the items of a batch


class Form:
    """A multipart form, or else a body that is the image whatever its Content-Type says."""

    def __init__(self, content_type: str, max_batch: int = 0) -> None:
        self._max_batch = max_batch
        self._image_fields = BATCH_FIELDS if max_batch else IMAGE_FIELDS
        self.raw: bytearray | None = None  # the body, if it is no form
        self._parts: list[tuple[str, bytearray]] = []
        self._parser: MultipartParser | None = None
        self._header, self._value, self._name = b"", b"", ""
        self._complete = not content_type.lower().startswith("multipart/form-data")
        if self._complete:
            self.raw = bytearray()
            self._parts.append(("image", self.raw))
            return
        try:
            self._parser = MultipartParser(
                parse_options_header(content_type)[1][b"boundary"],
                {
                    "on_header_field": self._on_header_field,
                    "on_header_value": self._on_header_value,
                    "on_header_end": self._on_header_end,
                    "on_headers_finished": self._on_headers_finished,
                    "on_part_data": self._on_part_data,
                    "on_end": self._on_end,
                },
            )
        except (KeyError, ValueError):
            raise RequestError(
                "bad_request",
                "The Content-Type names a multipart form but no usable boundary. "
                "Let your HTTP client set that header.",
            ) from None

    def write(self, piece: bytes) -> None:
        if not self._parser:
            return self._parts[0][1].extend(piece)
        try:
            self._parser.write(piece)
        except ValueError as error:
            raise RequestError(
                "bad_request", f"The multipart form is malformed: {error}."
            ) from None

    def close(self) -> None:
        """The parser refers back to us, and that cycle would keep the upload in memory."""
        self._parser = None

    def images(self) -> list[bytearray]:
        if not self._complete:
            raise RequestError(
                "bad_request", "The multipart form ends before its closing boundary."
            )
        if not (images := [data for name, data in self._parts if name in self._image_fields]):
            names = quote([name for name, _ in self._parts])
            message = f"The form has no field named 'image' or 'file'. Its fields are {names}."
            raise RequestError("missing_image", message)
        return images

    def fields(self) -> list[tuple[str, str]]:
        return [
            (name, data[:1024].decode(errors="replace"))
            for name, data in self._parts
            if name not in self._image_fields
        ]

    def _on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            name = parse_options_header(self._value)[1].get(b"name", b"")
            self._name = name.decode(errors="replace")
        self._header = self._value = b""

    def _on_headers_finished(self) -> None:
        if len(self._parts) == (most := _MAX_PARTS + self._max_batch):
            limit = f" A batch has a limit of {self._max_batch} items." if self._max_batch else ""
            raise RequestError("bad_request", f"The form has more than {most} fields.{limit}")
        self._parts.append((self._name, bytearray()))
        self._name = ""

    def _on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._parts[-1][1].extend(memoryview(data)[start:end])

    def _on_end(self) -> None:
        self._complete = True
