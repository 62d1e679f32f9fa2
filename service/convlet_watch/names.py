"""People's names for cameras, sensors, models and states, as parts of paths and topics.

A name is any line of text. The few characters that would mean something else are written as in
a URL, so "open/shut" has the folder "open%2Fshut". Stored folders depend on this spelling.
"""

import hashlib
import re
from urllib.parse import unquote

from convlet.system.text import printable

_LONGEST = 200  # bytes, as a folder's name
_ESCAPE = r"%(?=[0-9A-Fa-f]{2})"


def checked(name: str) -> str:
    if not name or name != name.strip() or name != printable(name):
        raise ValueError("a name must be one line of text, with no space at its ends")
    if len(as_folder(name).encode()) > _LONGEST:
        raise ValueError(f"a name may have at most {_LONGEST} bytes")
    return name


def as_folder(name: str) -> str:
    """The name as a folder, which is also a model's id on the server or a state's label."""
    return _escaped(rf"^\.|/|{_ESCAPE}", name)


def from_folder(folder: str) -> str:
    return unquote(folder)


def as_topic(name: str) -> str:
    """One level of an MQTT topic."""
    return _escaped(rf"[/+#]|{_ESCAPE}", name)


def as_identifier(name: str) -> str:
    """Only what Home Assistant allows in a discovery topic. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _escaped(pattern: str, name: str) -> str:
    return re.sub(pattern, lambda found: f"%{ord(found[0]):02X}", name)
