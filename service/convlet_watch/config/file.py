"""watch.toml on disk. It is the user's file, so edits keep its comments and its order."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from convlet.errors import ConvletError
from convlet.system.text import read_text
from convlet_watch.config.parsing import FILE_NAME, parse
from convlet_watch.config.schema import FORMAT, Config
from convlet_watch.files import write_atomically

_NEW = f"""\
# Edits are followed while `convlet watch` runs.
format = {FORMAT}

# To tell Home Assistant, or anything else that speaks MQTT:
# [mqtt]
# host = "127.0.0.1"
# username = "convlet"
# password = "${{MQTT_PASSWORD}}"
"""
_REMOVAL_MARK = "convlet removes this line"
_PRIVATE = 0o600  # a camera's address may hold its password
_MAX_CHARACTERS = 100_000


class ConfigFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def read(self) -> Config:
        return parse(self._text())

    def stamp(self) -> tuple[int, ...]:
        """Changes whenever the file does."""
        try:
            status = self.path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def create(self) -> None:
        write_atomically(self.path, _NEW.encode(), _PRIVATE)

    def edit(self, changes: Mapping[tuple[str, str], Mapping[str, Any] | None]) -> None:
        """Sets keys of tables such as ("sensors", "gate"). None removes a key or a table.

        Nothing is written unless the result is valid.
        """
        old = self._text()
        try:
            document = tomlkit.parse(old)
        except tomlkit.exceptions.TOMLKitError:
            parse(old)  # raises an error that names the line
            raise
        for (section, name), keys in changes.items():
            tables = document.setdefault(section, tomlkit.table(is_super_table=True))
            if keys is None:
                _remove(tables, name)
            else:
                _update(tables, name, keys)
        new = re.sub(f"(?m)^.*{_REMOVAL_MARK}\n?", "", tomlkit.dumps(document))
        parse(new)
        if new != old:
            write_atomically(self.path, new.encode(), _PRIVATE)

    def _text(self) -> str:
        text = read_text(self.path)
        if not text.strip():  # as for a moment while some editors save, or on a full disk
            raise ConvletError(f"{FILE_NAME} is empty. It needs at least: format = {FORMAT}")
        if len(text) > _MAX_CHARACTERS:
            raise ConvletError(f"{FILE_NAME} may have at most {_MAX_CHARACTERS} characters.")
        return text


def _update(tables: Any, name: str, keys: Mapping[str, Any]) -> None:
    if name not in tables:
        tables[name] = {key: value for key, value in keys.items() if value is not None}
        return
    for key, value in keys.items():
        if value is None:
            tables[name].pop(key, None)
        elif tables[name].get(key) != value:
            tables[name][key] = value


def _remove(tables: Any, name: str) -> None:
    """Removes a table, but keeps the comments above the next one.

    tomlkit counts those comments as part of this table. So the table is emptied, and its heading
    gets a mark by which `edit` deletes that line.
    """
    table = tables.get(name)
    if isinstance(table, Table) and not table.is_super_table():
        table.clear()
        table.comment(_REMOVAL_MARK)
    else:
        tables.pop(name, None)
