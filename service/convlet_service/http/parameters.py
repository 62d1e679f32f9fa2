"""The parameters of the routes for photos, whether they come in the query, a form or JSON."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from convlet.image import BadFrame, BadRegion, Box, RawFrame
from convlet_service.errors import RequestError, quote
from convlet_service.ipc.messages import PLAIN_FILE, ImageSpec

Pairs = Iterable[tuple[str, Any]]
_MOST_WARNINGS = 10
_BLANK: tuple[object, ...] = ("", None, [])
_FRAME_PARAMETERS = ("stride", "color")
_RULES = {
    "top_k": "a whole number of at least 1",
    "threshold": "a number from 0 to 1",
    "class": "the index of a class",
    **dict.fromkeys(("embedding", "normalize", "heat", "whole"), "true or false"),
}


class Parameters(BaseModel):
    """`RawParameters` reads these fields itself. They are declared for the API reference."""

    model: str = Field("", description="May be left out where there is a default or only one.")
    crop: str = Field(
        "",
        description="A region, as `x,y,w,h` in pixels of the upright photo. It replaces the "
        "centre crop.",
    )
    frame: str = Field(
        "",
        description="For raw pixels, their size and format, as in `1280x720:nv12`. The formats "
        "are `rgb`, `bgr`, `rgbx`, `bgrx`, `gray`, `yuyv`, `nv12` and `i420`.",
    )
    stride: int | None = Field(
        None, description="Beside `frame`, the bytes of a row with its padding."
    )
    color: str = Field(
        "",
        description="Beside `frame`, the YUV matrix and range: `bt601` (the default), `bt709`, or "
        "`jpeg`, which is full-range BT.601.",
    )


class ClassifyParameters(Parameters):
    top_k: int = Field(5, ge=1, description="How many classes to give at most.")
    threshold: float = Field(0, ge=0, le=1, description="Leave out scores below this.")
    embedding: bool = Field(
        False, description="Add each image's embedding, of length 1, from the same run."
    )


class EmbedParameters(Parameters):
    normalize: bool = Field(True, description="Scale the vector to length 1.")


class ExplainParameters(Parameters):
    index: int | None = Field(
        None, ge=0, alias="class", description="The class's index. Default: the top class."
    )
    heat: bool = Field(True, description="`false` leaves the heat map out.")
    whole: bool = Field(
        False, description="Give the whole upright photo instead, reduced, to choose a crop on."
    )


P = TypeVar("P", bound=Parameters)


class RawParameters:
    """A request's unvalidated parameters. A later source wins, and blank values are ignored."""

    def __init__(self, *sources: Pairs) -> None:
        self._values: dict[str, Any] = {}
        self._crops: list[Any] = []
        for source in sources:
            crops: list[Any] = []
            for name, value in source:
                if name in ("crop", "crops"):
                    crops += value if _is_several(value) else [value]
                elif value not in _BLANK:
                    self._values[name] = value
            if any(crop not in _BLANK for crop in crops):
                self._crops = crops
        self._model, self._frame = (self._values.pop(name, None) for name in ("model", "frame"))
        self._frame_parameters = {
            n: self._values.pop(n) for n in _FRAME_PARAMETERS if n in self._values
        }

    def model(self) -> str | None:
        if not isinstance(self._model, str | None):
            raise RequestError(
                "invalid_parameter", f"model must be an id, not {quote(self._model)}."
            )
        return self._model

    def validate(self, kind: type[P]) -> P:
        try:
            return kind.model_validate(self._values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            message = f"{name} must be {_RULES[name]}, not {quote(self._values[name])}."
            raise RequestError("invalid_parameter", message) from None

    def spec(self, base64: bool, by_region: bool) -> ImageSpec:
        """How to read the image. With `by_region`, a bad crop fails only its own result."""
        if not (base64 or self._crops) and self._frame is None:
            return PLAIN_FILE
        try:
            frame = (
                None if self._frame is None else RawFrame.of(self._frame, **self._frame_parameters)
            )
            if by_region and len(self._crops) > 1:
                return ImageSpec(base64, frame, tuple(map(Box.or_empty, self._crops)))
            return ImageSpec(
                base64, frame, tuple(Box.of(c) for c in self._crops if c not in _BLANK)
            )
        except (BadFrame, BadRegion) as error:
            raise RequestError("invalid_parameter", f"{str(error).removesuffix('.')}.") from None

    def warnings(self, kind: type[Parameters]) -> list[str]:
        """Names the ignored parameters. They are not errors, since old clients may send them."""
        idle = self._frame_parameters if self._frame is None else ()
        ignored = [f"The parameter {name!r} needs 'frame', and was ignored." for name in idle]
        if not self._values:
            return ignored
        known = [field.alias or name for name, field in kind.model_fields.items()]
        # One request can be sent to any of these routes.
        unknown = [n for n in self._values if n not in (*known, "top_k", "threshold")]
        return ignored + [
            f"The parameter {quote(name)} is unknown, and was ignored. The nearest is "
            f"{get_close_matches(name[:40].lower(), known, 1, 0)[0]!r}."
            for name in unknown[:_MOST_WARNINGS]
        ]


def _is_several(crop: object) -> bool:
    """In JSON, a list is one box's numbers or else a list of crops."""
    return isinstance(crop, list) and any(isinstance(each, list | str) for each in crop)


def openapi(kind: type[Parameters], batch: bool = False) -> dict[str, Any]:
    """These routes read their own parameters and body, so their entries are spelled out."""
    fields = kind.model_json_schema()["properties"]
    file: dict[str, Any] = {"type": "string", "format": "binary"}
    text: dict[str, Any] = {"type": "string", "description": "Base64, or a data URL."}
    form, document = {"image": file}, {"image": text}
    if batch:
        form = {"image": {"type": "array", "items": file}}
        document = {"images": {"type": "array", "items": text}}
        about = "One region for all images, or several of one image, each as `x,y,w,h`."
        fields["crop"] = {"type": "array", "items": {"type": "string"}, "description": about}

    def body(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
        properties = required | optional
        return {"schema": {"type": "object", "required": [*required], "properties": properties}}

    content = {
        "multipart/form-data": body(form),
        "application/octet-stream": {"schema": file},
        "application/json": body(document, **fields),
    }
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in fields.items()
        ],
        "requestBody": {"required": True, "content": content},
    }
