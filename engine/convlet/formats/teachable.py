"""Teachable Machine's image models, which state nothing but have a telltale structure."""

import re
from collections.abc import Iterable

from convlet.graph import Metadata

# A backbone and a head, each a Sequential inside another, with the names that TensorFlow.js gives.
_BACKBONE = re.compile(r"sequential_\d+(_input|/model\d+/)")
_HEAD = re.compile(r"sequential_\d+/dense_Dense\d+")


def recognise(names: Iterable[str]) -> Metadata | None:
    """Its preprocessing, if the layers or tensors, named with their models, are one of its own."""
    text = "\n".join(names)
    if not (_BACKBONE.search(text) and _HEAD.search(text)):
        return None
    return Metadata(
        mean=(127.5,),
        std=(127.5,),
        resize="fill",
        tool="Teachable Machine",
        origin="Teachable Machine's model",
    )
