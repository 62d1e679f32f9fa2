"""The ids that model folders may have."""

import re
import unicodedata
from pathlib import Path

from convlet.errors import ConvletError

_ID_PUNCTUATION = "_.+-\u200c\u200d"  # with the joiners of Persian and Indic spelling


def id_like(name: str) -> str:
    """Turns a name into a valid id, keeping letters, digits and marks of any script.

    A regular expression's word class would drop the vowel signs of Hindi and Thai.
    """
    fits = (c if unicodedata.category(c)[0] in "LMN" or c in _ID_PUNCTUATION else " " for c in name)
    return re.sub(" +", "_", "".join(fits)).lstrip(".+-")[:100]


def place(models: Path, name: str) -> Path:
    """The folder of the model with this id."""
    if not name or name != id_like(name):
        raise ConvletError(f"{name!r} cannot be an id. Give --id of letters, digits and _ . + -")
    return models / name
