"""External data, and files that must be refused."""

import onnx
import pytest

from convlet import ConvletError
from convlet.formats.onnx import companions, read
from tests.onnx_format.helpers import assert_matches, noise, save


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    save(path, "float[1, 3, 4, 4]", "y = Conv(x, w, b)", w=noise(4, 3, 3, 3), b=noise(4))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def redirect(path, key, value):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        if entry.key == key:
            entry.value = str(value)
    path.write_bytes(model.SerializeToString())


def test_external_data(external):
    assert companions(external) == [external.with_name("data")]
    assert_matches(external, noise(1, 3, 4, 4))


def test_external_data_in_a_hub_cache(external, tmp_path):
    """There, the model and its data are both links into one store."""
    (tmp_path / "snapshot").mkdir()
    for file in external.parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert read(tmp_path / "snapshot" / "m.onnx").outputs[0].tensor.shape == (1, 4, 2, 2)


def test_external_data_in_the_hubs_shared_store(external, tmp_path):
    """Large files link on to a store for all repositories, with a folder for each prefix."""
    repository = tmp_path / "hub" / "models--owner--name"
    places = {"m.onnx": repository / "blobs" / "0a", "data": tmp_path / "hub/blobs/1b/1b2c"}
    (snapshot := repository / "snapshots" / "commit" / "onnx").mkdir(parents=True)
    for name, place in places.items():
        place.parent.mkdir(parents=True)
        (snapshot / name).symlink_to(external.with_name(name).rename(place))
    assert read(snapshot / "m.onnx").outputs[0].tensor.shape == (1, 4, 2, 2)
    (snapshot / "data").unlink()
    (snapshot / "data").symlink_to(places["data"].rename(tmp_path / "token"))
    with pytest.raises(ConvletError, match="outside the model's folder"):
        read(snapshot / "m.onnx")


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
@pytest.mark.parametrize("function", [read, companions])
def test_external_data_elsewhere_is_refused(way, function, external, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(external.with_name("data").read_bytes())
    external.with_name("link").symlink_to(outside)
    redirect(
        external, "location", {"parent": "../outside", "absolute": outside, "link": "link"}[way]
    )
    with pytest.raises(ConvletError, match="outside the model's folder"):
        function(external)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "gone", "gone, which is missing"),
        ("offset", 400, "cut off"),
        ("offset", "x", "damaged"),
        ("length", 10**12, "damaged"),
    ],
)
def test_damaged_external_data(key, value, message, external):
    redirect(external, key, value)
    with pytest.raises(ConvletError, match=message):
        read(external)


def test_one_message_lists_every_unsupported_operator(tmp_path):
    body = "a = Cos(x) b = Sin(a) c = Cos(b) d = com.microsoft.Irfft(c) y = Floor(d)"
    with pytest.raises(ConvletError) as error:
        read(save(tmp_path / "m.onnx", "float[1, 4]", body))
    assert "Cos, Floor (except on constants), Sin, com.microsoft.Irfft." in str(error.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Conv(x, w)", "Conv 'y'.*do not fit an input of 3 channels"),
        ("y = Conv(x, x)", "'w' must be a constant"),
        ("y = Conv(x)", "missing a required argument: 'w'"),
        ("y = Relu <slope=1> (x)", "slope"),
        ('y = Softmax <axis="last"> (x)', "'axis' has the wrong type"),
        ("y = Relu(nothing)", "'nothing' is missing"),
        ("y = Relu(a) a = Relu(y)", "depends on its own output"),
        ("y = Reshape(x, huge)", "cannot be reshaped"),
        ("y = MaxPool <kernel_shape=[2, 2], strides=[0, 1], ceil_mode=1> (x)", "must be positive"),
        ("y = Cast <to=7> (x)", "cannot be cast to int64"),
        ("c = ConstantOfShape(huge) y = Add(c, c)", "far larger"),
        ("y = Range(zero, many, one)", "far larger"),
        ("r = Range(zero, some, one) c = Unsqueeze(r, axis) y = Add(r, c)", "far larger"),
        ("y = Tile(w, huge)", "far larger"),
        ("y = Expand(x, huge)", "Expand"),
        ("p = Concat <axis=0> (huge, huge) y = Pad(w, p)", "far larger"),
        ("y = Resize(x, , , huge)", "outside the limits"),
    ],
)
def test_a_damaged_graph_is_refused_without_using_up_memory(body, message, tmp_path):
    constants = {"zero": 0, "one": 1, "some": 10**5, "many": 10**12, "axis": [1]}
    constants |= {"w": noise(4, 2, 3, 3), "huge": [1, 3, 10**5, 10**5]}
    with pytest.raises(ConvletError, match=message):
        read(save(tmp_path / "m.onnx", "float[1, 3, 4, 4]", body, **constants))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    function = '<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }'
    with pytest.raises(ConvletError, match="more than"):
        read(save(tmp_path / "m.onnx", "float[1]", "y = local.F(x)", functions=function))


def test_a_graph_that_is_tied_to_its_batch_takes_that_batch(tmp_path):
    body = "s = Softmax <axis=0> (x) y = Conv(s, w)"
    path = save(tmp_path / "m.onnx", "float[2, 3, 4, 4]", body, w=noise(4, 3, 3, 3))
    assert_matches(path, noise(2, 3, 4, 4))


def test_a_second_input_is_refused(tmp_path):
    with pytest.raises(ConvletError, match="one input, the image, but has 'z', 'x'"):
        read(save(tmp_path / "m.onnx", "float[1] z, float[1]", "y = Add(x, z)"))
