"""Parses watch.toml into a `Config`. An error names its line and key.

Values are never quoted in a message, since they may hold a password.
"""

import difflib
import os
import re
import tomllib
from typing import Any
from urllib.parse import quote

import tomlkit
from pydantic import ValidationError

from convlet.errors import ConvletError
from convlet_watch.config import schema
from convlet_watch.config.schema import FORMAT, Config

FILE_NAME = "watch.toml"

Keys = tuple[str | int, ...]  # the path to a value, from the top of the file

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
_TABLES: dict[object, type[schema.Table]] = {
    "cameras": schema.CameraConfig,
    "sensors": schema.SensorConfig,
    "mqtt": schema.MqttConfig,
    "inbox": schema.InboxConfig,
    "teach": schema.TeachConfig,
}


class _ConfigError(Exception):
    def __init__(self, keys: Keys, cause: str) -> None:
        self.keys, self.cause = keys, cause


def parse(text: str) -> Config:
    try:
        return _validated(_expanded(tomllib.loads(text), ()))
    except tomllib.TOMLDecodeError as error:
        raise ConvletError(_syntax_message(text, str(error))) from None
    except _ConfigError as mistake:
        keys = tuple(key for key in mistake.keys if isinstance(key, str) and key != "[key]")
        dotted = ".".join(tomlkit.key(key).as_string() for key in keys)
        where = f"{FILE_NAME}, line {_line_of(text, keys)}, {dotted}"
        raise ConvletError(f"{where}: {mistake.cause}.") from None


def escape_variables(text: str) -> str:
    """Escapes each ${NAME}, so that the text is read back as it is."""
    return _VARIABLE.sub(lambda found: "$" + found[0], text)


def _expanded(value: Any, keys: Keys) -> Any:
    """Replaces each ${NAME} by the environment's value, and each $${NAME} by the text ${NAME}.

    In an address's login or query the value is percent-encoded, so a password may hold anything.
    """
    if isinstance(value, dict):
        return {key: _expanded(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, keys) for item in value]
    if not isinstance(value, str):
        return value

    def replace(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if (text := os.environ.get(found[2])) is None:
            raise _ConfigError(keys, f"the environment has no variable {found[2]}")
        before, after = value[: found.start()], value[found.end() :]
        in_login = re.fullmatch(r"\w+://[^/]*", before) and re.match(r"[^/]*@", after)
        in_query = re.fullmatch(r"\w+://.*\?.*=", before)
        return quote(text, safe=":") if in_login or in_query else text

    return _VARIABLE.sub(replace, value)


def _validated(table: dict[str, Any]) -> Config:
    if str(table.get("format", FORMAT)) != str(FORMAT):
        cause = f"this Convlet reads only format {FORMAT}. Upgrade it to read a later one"
        raise _ConfigError(("format",), cause)
    try:
        config = Config.model_validate(table)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the better clue.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise _ConfigError(
            first["loc"], _cause(first["loc"], first["type"], first["msg"])
        ) from None
    if config.mqtt and config.mqtt.password and not config.mqtt.username:
        raise _ConfigError(("mqtt", "password"), "it needs a username beside it")
    for name, sensor in config.sensors.items():
        if sensor.camera not in config.cameras:
            known = ", ".join(config.cameras) or "none"
            cause = f"there is no such camera. The file has: {known}"
            raise _ConfigError(("sensors", name, "camera"), cause)
        if sensor.crop_frame and not sensor.crop:
            raise _ConfigError(("sensors", name, "crop_frame"), "it needs a crop beside it")
    return config


def _cause(keys: Keys, kind: str, message: str) -> str:
    if kind == "extra_forbidden":
        known = list((_TABLES[keys[0]] if keys[1:] else Config).model_fields)
        if near := difflib.get_close_matches(str(keys[-1]), known, 1):
            return f"there is no such key. The nearest is {near[0]}"
        return f"there is no such key here, only {', '.join(known)}"
    if kind == "missing":
        return "it is missing" if isinstance(keys[-1], str) else "it has too few numbers"
    if kind in ("model_type", "dict_type"):
        named = keys[0] in ("cameras", "sensors")
        return f"it must be a table, under a line such as [{keys[0]}{'.NAME' * named}]"
    message = message.removeprefix("Value error, ").replace("Input should", "it must")
    return message[0].lower() + message[1:]


def _line_of(text: str, keys: tuple[str, ...]) -> int:
    """The line where a key is set, or else where its table begins.

    No TOML library keeps positions, so this parses more and more of the file until the key is
    there.
    """
    lines = text.split("\n")
    best, deepest, start = 1, 0, 1
    for end in range(1, len(lines) + 1):
        try:
            table: Any = tomllib.loads("\n".join(lines[:end]))
        except tomllib.TOMLDecodeError:  # in the middle of a value
            continue
        depth = 0
        while depth < len(keys) and isinstance(table, dict) and keys[depth] in table:
            table, depth = table[keys[depth]], depth + 1
        if depth > deepest:
            best, deepest = start, depth
        start = end + 1
    return best


def _syntax_message(text: str, error: str) -> str:
    cause, _, position = error.partition(" (at ")
    lines = text.rstrip().split("\n")
    found = re.match(r"line (\d+)", position)
    number = min(int(found[1]), len(lines)) if found else len(lines)
    key = re.match(r"\s*([\w.-]+)\s*=", lines[number - 1])
    where = f"{FILE_NAME}, line {number}" + (f", {key[1]}" if key else "")
    advice = "Text needs straight quotes, and a fraction a point"
    if odd := re.search(r"[^\S \t]|[\u200b\ufeff]", lines[number - 1]):
        advice = f"The line has an invisible character, U+{ord(odd[0]):04X}"
    return f"{where}: this is not TOML. {cause}. {advice}."
