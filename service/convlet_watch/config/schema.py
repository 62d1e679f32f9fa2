"""The keys of watch.toml, format 1. Keys may be added, but none may go or change its meaning."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from convlet.image.regions import BadRegion, Box
from convlet_watch import names

FORMAT = 1
WEB_SCHEMES = ("http", "https")
STREAM_SCHEMES = ("rtsp", "rtsps")


def scheme_of(source: str) -> str:
    """The URL's scheme in lower case, or "" for a path."""
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", source)
    return found[1].lower() if found else ""


def _address(text: str, schemes: tuple[str, ...]) -> str:
    if scheme_of(text) not in schemes:
        raise ValueError("an address must start with " + " or ".join(f"{s}://" for s in schemes))
    try:
        parts = urlsplit(text)
        valid = bool(parts.hostname) and parts.port != 0 and text.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            "the address has no valid host and port. In a password, write / ? # as %2F %3F %23, "
            "or take it from the environment as ${NAME}"
        )
    return text


def _source(text: str) -> str:
    # A mistyped address must not pass for a path, since messages show paths.
    is_address = "://" in text or re.match(r"[^/]*:.*@|(?i:https?|rtsps?):|[^/]*[.:]\d+/.*\?", text)
    return _address(text, WEB_SCHEMES + STREAM_SCHEMES) if is_address else text


def _box(given: Any) -> Box:
    try:
        return Box.of(given)
    except BadRegion:
        raise ValueError("it must be [x, y, width, height], in pixels") from None


def _topic(text: str) -> str:
    if not text.isprintable() or not re.fullmatch(r"[^+#$/][^+#]*(?<!/)", text):
        raise ValueError("it must be the start of a topic, such as home/cameras, without + or #")
    return text


def _host(text: str) -> str:
    if not re.fullmatch(
        r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9A-Fa-f]*(:[0-9A-Fa-f.]*){2,}", text, re.A
    ):
        raise ValueError("it must be a host's name or number alone, with no scheme or port")
    return text


def _no_boolean(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("it must be a number")
    return given


Name = Annotated[str, AfterValidator(names.checked)]
Crop = Annotated[Box, BeforeValidator(_box)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_boolean)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
Topic = Annotated[str, AfterValidator(_topic)]
Host = Annotated[str, AfterValidator(_host)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class CameraConfig(Table):
    source: Annotated[str, Field(min_length=1, repr=False), AfterValidator(_source)]
    every: Annotated[Number, Field(gt=0)] = 2


class SensorConfig(Table):
    camera: Name
    crop: Crop | None = None
    crop_frame: tuple[Count, Count] | None = None
    model: Name | None = None
    threshold: Annotated[Number, Field(ge=0, le=1)] = 0.8
    confirm: Count = 3


class MqttConfig(Table):
    host: Host = "127.0.0.1"
    port: Annotated[Count, Field(le=65535)] | None = None
    username: str | None = None
    password: Annotated[str | None, Field(repr=False)] = None
    tls: bool = False
    prefix: Topic = "convlet"
    discovery_prefix: Topic = "homeassistant"


class InboxConfig(Table):
    photos: Annotated[int, Field(ge=0), BeforeValidator(_no_boolean)] = 200
    megabytes: Annotated[Number, Field(ge=0)] = 20


class TeachConfig(Table):
    """What is left out is taken from the model that is replaced, or is `teach`'s default."""

    base: str | None = None
    unknown: bool | None = None
    keep: Count = 3


class Config(Table):
    format: int = FORMAT
    server: Annotated[str, AfterValidator(lambda text: _address(text, WEB_SCHEMES))] | None = None
    hosts: tuple[Host, ...] = ()
    mqtt: MqttConfig | None = None
    inbox: InboxConfig = InboxConfig()
    teach: TeachConfig = TeachConfig()
    cameras: dict[Name, CameraConfig] = Field(default_factory=dict)
    sensors: dict[Name, SensorConfig] = Field(default_factory=dict)
