"""Finds a layer's weights, which each of Keras's containers files in a way of its own."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from convlet.errors import ConvletError
from convlet.graph import Array


class Place(NamedTuple):
    """A layer within one model. A layer of a nested model has one for each level."""

    name: str
    kind: str  # its class
    number: int  # how many layers of that class come before it


class Weights(Protocol):
    def find(self, places: Sequence[Place], names: Sequence[str]) -> list[Array]:
        """`names` are all that the layer has, in the order in which Keras creates them."""


class ByName:
    """`.h5` and TensorFlow.js: `[model/]layer/weight[:0]`. Their order cannot be relied on.

    With `grouped`, as in `.h5`, the name of the outermost layer comes before that.
    """

    def __init__(self, arrays: Mapping[str, Array], grouped: bool) -> None:
        self._grouped = grouped
        self._taken: dict[str, str] = {}  # by which layer
        self._owners: defaultdict[str, dict[str, Array]] = defaultdict(dict)
        for key, array in arrays.items():
            owner, _, name = key.rpartition("/")
            self._owners[f"/{owner}"][name.partition(":")[0]] = array

    def find(self, places: Sequence[Place], names: Sequence[str]) -> list[Array]:
        owner = self._owner([place.name for place in places])
        if self._taken.setdefault(owner, places[-1].name) != places[-1].name:
            raise _not_found(0)
        found = self._owners[owner]
        if "depthwise_kernel" in names and "depthwise_kernel" not in found:
            names = ["kernel", *names[1:]]  # as Keras 3 calls it
        return [found[name] for name in names]

    def _owner(self, path: list[str]) -> str:
        group = f"/{path[0]}/" if self._grouped else "/"
        owners = [owner for owner in self._owners if f"{owner}/".startswith(group)]
        if self._grouped and len(path) == 1 and len(owners) == 1:
            return owners[0]  # whatever it was called when its weights were made
        for start in range(len(path)):
            ending = "/" + "/".join(path[start:])
            if found := [owner for owner in owners if owner.endswith(ending)]:
                break
        else:  # TensorFlow 1 numbers a name that it has seen before
            numbered = re.compile(rf"/{re.escape(path[-1])}_\d+$")
            found = [owner for owner in owners if numbered.search(owner)]
        # "conv" is also the end of a layer called "conv1/conv".
        found = [owner for owner in found if owner == group + path[-1]] or found
        if len(found) != 1:
            raise _not_found(len(found))
        return found[0]


class ByClass:
    """`.keras`: `layers/<class>[_<count>]/vars/<number>`, whatever the layers are called."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = {key.replace("\\", "/"): array for key, array in arrays.items()}
        self._groups = {key[: m.start()] for key in self._arrays for m in re.finditer("/", key)}

    def find(self, places: Sequence[Place], names: Sequence[str]) -> list[Array]:
        group = ""
        for place in places:
            group = self._child(group, place) + "/"
        keys = [f"{group}vars/{number}" for number in range(len(names))]
        if not all(key in self._arrays for key in keys):
            raise _not_found(0)
        return [self._arrays[key] for key in keys]

    def _child(self, parent: str, place: Place) -> str:
        kind = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", place.kind).lower()
        older = f"{parent}_layer_checkpoint_dependencies"
        if older not in self._groups:
            return _counted(f"{parent}layers/{kind}", place.number)
        count = 0  # Keras 2.13 counts a layer twice if it has weights
        for _ in range(place.number):
            count += 1 + (_counted(f"{older}/{kind}", count) in self._groups)
        return _counted(f"{older}/{kind}", count)


def _counted(name: str, count: int) -> str:
    return f"{name}_{count}" if count else name


def _not_found(count: int) -> ConvletError:
    return ConvletError(
        f"the file has {count or 'no'} sets of float weights for it. Either the file is damaged, "
        "or the model was quantised, or saved before it was built"
    )
