"""Walks a Keras model and those nested in it, and hands each layer to its function."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from convlet.errors import ConvletError
from convlet.formats.importing import Operators, layer_scope
from convlet.formats.keras.containers import Config, Saved
from convlet.formats.keras.weights import Place
from convlet.graph import Array, Builder, Value
from convlet.graph.layout import MAX_NODES

# A function takes the Builder, the Layer, and the arguments that the layer was called with.
operator = Operators()

_MODELS = ("Sequential", "Functional", "Model")
_KERAS = ("keras", "tf_keras", "tensorflow")


@dataclass(frozen=True)
class Layer:
    config: Config
    saved: Saved
    places: tuple[Place, ...]
    training: bool  # whether the model calls it with training=True

    def __getitem__(self, key: str) -> Any:
        return self.config[key]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.config.get(key) is None else self.config[key]

    @property
    def is_keras_3(self) -> bool:
        return self.saved.version.startswith("3")

    def weights(self, **present: bool) -> list[Any]:
        """In the order in which Keras creates them, with None for those that are not present."""
        found = iter(self.saved.weights.find(self.places, [n for n in present if present[n]]))
        arrays: list[Array | None] = [next(found) if there else None for there in present.values()]
        return arrays


class _Output(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    number: int


def kind_of(layer: Config) -> str:
    """Its name in the table. A layer that wraps one of TensorFlow's functions has that one's."""
    kind, config = str(layer["class_name"]), layer["config"]
    if (layer.get("module") or "keras").partition(".")[0] not in _KERAS:
        return f"{kind} (custom)"
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        return f"tf.{config['function']}"
    return f"tf.raw_ops.{config['node_def']['op']}" if kind == "TensorFlowOpLayer" else kind


def members(model: Config) -> list[Config]:
    """The earliest Sequential models are a bare list of layers."""
    config = model["config"]
    return list(config if isinstance(config, list) else config["layers"])


def leaves(layer: Config, path: str = "") -> Iterator[tuple[str, Config]]:
    """Every layer that is not a model, with its name after those of the models around it."""
    path += _name(layer)
    if kind_of(layer) in _MODELS:
        for member in members(layer):
            yield from leaves(member, f"{path}/")
    else:
        yield path, layer


class Network:
    """Builds a saved model. `named` gains each layer's output."""

    def __init__(self, graph: Builder, saved: Saved) -> None:
        self._graph, self._saved = graph, saved
        self._calls: Counter[str] = Counter()
        self.named: dict[str, Value] = {}

    def outputs(self, x: Value) -> dict[str, Value]:
        results = self._model(self._saved.model, (), [x], False)
        names = {y: name for name, y in reversed(self.named.items())}
        return {names.get(y, "output"): y for y in results}

    def _model(
        self, model: Config, places: tuple[Place, ...], inputs: list[Value], training: bool
    ) -> list[Value]:
        counts: Counter[str] = Counter()
        layers = {}
        for layer in members(model):
            kind = layer["class_name"]
            layers[_name(layer)] = layer, (*places, Place(_name(layer), kind, counts[kind]))
            counts[kind] += 1
        if len(layers) < counts.total():
            raise ValueError("two layers have one name")
        if model["class_name"] != "Sequential":
            return self._functional(model["config"], layers, inputs, training)
        for layer, place in layers.values():
            inputs = self._call(layer, place, inputs, {}, training)
        return inputs

    def _functional(
        self,
        config: Config,
        layers: dict[str, tuple[Config, tuple[Place, ...]]],
        inputs: list[Value],
        training: bool,
    ) -> list[Value]:
        """Depth first from the outputs, since the calls of a shared layer are in no order."""
        sources = _ports(config["input_layers"])
        if len(sources) != len(inputs):
            raise ConvletError(f"the model has {len(sources)} inputs; a classifier has one image")
        done = {(port.layer, 0): [x] for port, x in zip(sources, inputs, strict=True)}

        def key(output: _Output) -> tuple[str, int]:
            return output.layer, _position(layers[output.layer][0], output.call)

        def resolved(argument: Any) -> Any:
            if isinstance(argument, _Output):
                return done[key(argument)][argument.number]
            return [*map(resolved, argument)] if isinstance(argument, list) else argument

        wanted = _ports(config["output_layers"], layers)
        pending, started = [*map(key, reversed(wanted))], set()
        while pending:
            if (call := pending[-1]) in done:
                pending.pop()
                continue
            layer, places = layers[call[0]]
            args, kwargs = _arguments(layer["inbound_nodes"][call[1]])
            if needs := [k for k in map(key, _within([args, *kwargs.values()])) if k not in done]:
                if call in started:
                    raise ValueError("a layer depends on its own output")
                started.add(call)
                pending += reversed(needs)
            else:
                kwargs = {name: resolved(value) for name, value in kwargs.items()}
                done[call] = self._call(layer, places, resolved(args), kwargs, training)
        return [*map(resolved, wanted)]

    def _call(
        self,
        layer: Config,
        places: tuple[Place, ...],
        args: list[Any],
        kwargs: Config,
        training: bool,
    ) -> list[Value]:
        name, kind = places[-1].name, kind_of(layer)
        self._calls[name] += 1
        if self._calls[""] > MAX_NODES:
            raise ConvletError(f"the model has more than {MAX_NODES} operations")
        self._calls[""] += 1  # of all layers
        name += f"#{self._calls[name]}" * (self._calls[name] > 1)
        training = bool(kwargs.get("training", training))
        if kind in _MODELS:
            inputs = args[0] if isinstance(args[0], list) else args
            results = self._model(layer, places, inputs, training)
        else:
            given = {k: v for k, v in kwargs.items() if k not in ("training", "mask", "name")}
            with layer_scope(self._graph, name, kind):
                details = Layer(layer["config"], self._saved, places, training)
                results = [operator[kind](self._graph, details, *args, **given)]
        self.named[name] = results[0]
        return results


def _name(layer: Config) -> str:
    config = layer["config"]
    return str(layer.get("name") or (config.get("name", "") if isinstance(config, dict) else ""))


def _position(layer: Config, call: int) -> int:
    """Where a call is in `inbound_nodes`. Keras 2 counts a model's own definition as call 0."""
    calls = layer["inbound_nodes"]
    if len(calls) < 2:
        return 0
    if layer["class_name"] not in _MODELS or isinstance(calls[0], dict):
        return call
    defined = layer["class_name"] != "Sequential" or members(layer)[0]["class_name"] == "InputLayer"
    return call - int(defined)


def _ports(listed: Any, layers: dict[str, Any] | None = None) -> list[_Output]:
    """A model's inputs or outputs: one, a list or a map of them."""
    if isinstance(listed, dict):
        listed = list(listed.values())
    if not isinstance(listed[0], str):
        return [port for each in listed for port in _ports(each, layers)]
    port = _Output(*listed)
    layer = layers[port.layer][0] if layers else {}
    if layer.get("class_name") == "Functional" and isinstance(layer["inbound_nodes"][0], dict):
        return [port._replace(call=port.call - 1)]  # only here does Keras 3 count as Keras 2 did
    return [port]


def _arguments(call: Any) -> tuple[list[Any], Config]:
    """What a layer was called with, with an `_Output` for each tensor."""
    if isinstance(call, dict):  # Keras 3
        args, kwargs = call["args"], call["kwargs"]
    else:
        several = not isinstance(call[0], str) and len(call) > 1
        first = call if isinstance(call[0], str) else call[0]
        args, kwargs = [call if several else first], first[3] if len(first) > 3 else {}
    return [*map(_decoded, args)], {key: _decoded(value) for key, value in kwargs.items()}


def _decoded(argument: Any) -> Any:
    match argument:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return _Output(*history)
        case ["_CONSTANT_VALUE", _, value, *_]:
            return value
        case [str(layer), int(call), int(number), *_]:
            return _Output(layer, call, number)
        case [*items]:
            return [*map(_decoded, items)]
    return argument


def _within(arguments: Sequence[Any]) -> Iterator[_Output]:
    for argument in arguments:
        if isinstance(argument, _Output):
            yield argument
        elif isinstance(argument, list):
            yield from _within(argument)
