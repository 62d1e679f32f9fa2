"""The bookkeeping that importers share: operator tables, layer names and their error messages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from convlet.errors import ConvletError
from convlet.graph import Builder, Metadata, Value

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Operators(dict[str, Callable[..., Any]]):
    """A format's operators by name. As a decorator, it adds one."""

    def __call__(self, *names: str) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.update(dict.fromkeys(names, function))
            return function

        return add

    def require(self, names: Iterable[str], advice: str) -> None:
        """Raises one error that lists all of a model's unsupported operators."""
        if missing := sorted(set(names) - set(self)):
            listed = ", ".join(name if name.isprintable() else ascii(name) for name in missing)
            raise ConvletError(f"unsupported operators: {listed}. {advice}")


class Choices(Generic[T]):
    """The meanings of a numbered option."""

    def __init__(self, option: str, meanings: Mapping[int, T]) -> None:
        self._option, self._meanings = option, meanings

    def __getitem__(self, number: int) -> T:
        if number not in self._meanings:
            raise ConvletError(f"{self._option} {number} is not supported")
        return self._meanings[number]


@contextmanager
def layer_scope(graph: Builder, name: str, kind: str) -> Iterator[None]:
    """Gives the layer's name to the nodes made inside the block, and to any error."""
    graph.layer = name
    try:
        yield
    except ConvletError as error:
        raise ConvletError(f"layer {name!r} ({kind}): {error}") from None


def image_size(declared: Sequence[int], size: tuple[int, int] | None) -> tuple[int, int]:
    """The height and width that the user asked for, or else the file's."""
    height, width = size or declared
    if min(height, width) < 1:
        raise ConvletError(
            "the model does not say how large its input is; give the size that it was trained "
            "for with --size, or as `size` under [preprocess] in model.toml"
        )
    return height, width


def other_task_advice(metadata: Metadata) -> str | None:
    """Returns advice for an unsupported model whose metadata says that it is not a classifier."""
    if metadata.task in (None, "classify"):
        return None
    return f"Its task is {metadata.task!r}, and Convlet serves classifiers"


def no_weights(suffix: str) -> ConvletError:
    return ConvletError(
        f"it needs weights, and no {suffix} file beside the graph has the same stem; "
        "name one with --weights"
    )


class Blobs:
    """The named tensors of a Caffe or ncnn graph, whose outputs are those that nothing reads."""

    def __init__(self) -> None:
        self.named: dict[str, Value] = {}
        self._unread: dict[str, Value] = {}

    def read(self, names: Sequence[str]) -> list[Value]:
        for name in names:
            if name not in self.named:
                raise ConvletError(f"it reads {name!r}, which no earlier layer makes")
            self._unread.pop(name, None)
        return [self.named[name] for name in names]

    def write(self, names: Sequence[str], result: Value | Sequence[Value]) -> None:
        values = [result] if isinstance(result, Value) else result
        if len(values) != len(names):
            raise ConvletError(f"it makes {len(values)} outputs but names {len(names)}")
        self.named.update(zip(names, values, strict=True))
        self._unread.update(zip(names, values, strict=True))

    def outputs(self) -> dict[str, Value]:
        """The last one comes first: any before it are auxiliary heads."""
        return dict(reversed(self._unread.items()))
