"""What a model's files state or show about its labels, range, geometry and kind of output."""

import json
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s
from safetensors.numpy import load_file, save_file

import convlet
from convlet import ConvletError
from convlet.loading.prepare import prepare
from tests.formats.peers import LiteRT
from tests.formats.small import TFLiteModel, save_tflite
from tests.library import checkpoints
from tests.library.exports import NAMES, SOFTMAX, ULTRALYTICS, WHITE, export
from tests.onnx_format.helpers import noise, peer, save

INDEX = "--labels", "index"
ONES = np.ones((1, 3, 8, 8), np.float32)
CUSTOM_VISION = {
    "CustomVision.Preprocess.CropMethod": "FullImageShorterSide",
    "Image.BitmapPixelFormat": "Rgb8",
    "Image.NominalPixelRange": "Normalized_0_1",
}


def in_format_1(path, *lines):
    """As a folder that someone wrote by hand, and that leaves the rest to the file."""
    manifest = path.with_name("old.toml")
    manifest.write_text("\n".join(["format = 1", f'source = "{path.name}"', *lines]))
    return prepare(manifest)


def optimum(folder, problem):
    export(folder / "model.onnx", "y = Identity(z)")
    config = {"model_type": "vit", "id2label": dict(enumerate(NAMES)), "problem_type": problem}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text('{"size": 8}')
    return folder


def classifier(dtype=np.float32, quant=None, output="StatefulPartitionedCall_1:0", classes=3):
    """As TensorFlow converts a Keras model."""
    model = TFLiteModel((1, 4, 4, 3), dtype, quant)
    x = model.add("DEQUANTIZE", 0) if quant else 0
    model.graph.tensors[model.add("FULLY_CONNECTED", x, noise(classes, 48), -1)].name = output
    return model


def test_multi_label_from_optimums_configuration(add, tmp_path):
    folder = optimum(tmp_path / "optimum", "multi_label_classification")
    assert add(folder)[1]["output"] == "sigmoid"
    expected = np.sort(1 / (1 + np.exp(-peer(folder / "model.onnx", ONES)[0][0])))[::-1]
    for model in add.model, convlet.load(folder):
        assert [p.score for p in model.classify(WHITE)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("saved", ["checkpoint", "export"])
def test_regression_runs_and_does_not_classify(add, cli, tmp_path, saved):
    folder = tmp_path / saved
    if saved == "export":
        optimum(folder, "regression")
    else:
        checkpoints.write(folder, "vit", problem_type="regression")
    printed, keys = add(folder)
    assert keys["output"] == "regression" and "is a regression model" in printed
    (photos := tmp_path / "photos").mkdir()
    (photos / "white.png").write_bytes(WHITE)
    assert cli("quantize", folder, "--images", photos, "--out", tmp_path / "small")[0] == 0
    direct = convlet.load(folder)
    x = direct.preprocess(WHITE)
    np.testing.assert_array_equal(add.model.run(x), direct.run(x))
    for model in direct, add.model, convlet.load(tmp_path / "small"):
        with pytest.raises(ConvletError, match="is a regression model"):
            model.classify(WHITE)
    assert convlet.load(folder, output="logits").classify(WHITE)


def table(builder, **fields):
    """A flatbuffer's table from `f<number>`: text, a list of tables, or a byte."""
    made = {}
    for key, value in fields.items():
        if isinstance(value, list):
            builder.StartVector(4, len(value), 4)
            for each in reversed(value):
                builder.PrependUOffsetTRelative(each)
            made[key] = builder.EndVector()
        elif isinstance(value, str):
            made[key] = builder.CreateString(value)
    builder.StartObject(8)
    for key, value in fields.items():
        put = builder.PrependUOffsetTRelativeSlot if key in made else builder.PrependInt8Slot
        put(int(key[1:]), made.get(key, value), 0)
    return builder.EndObject()


def with_label_files(folder, **files):
    """`files` are by language, with "ids" for none."""
    model, b = classifier(np.uint8, (1 / 255, 0)), flatbuffers.Builder()
    entries = [table(b, f0=name, f2=2, **{"f3": name} if name != "ids" else {}) for name in files]
    b.Finish(table(b, f3=[table(b, f3=[table(b, f6=entries)])]))
    model.model.metadata = [s.MetadataT("TFLITE_METADATA", len(model.model.buffers))]
    model.model.buffers.append(s.BufferT(np.frombuffer(b.Output(), np.uint8)))
    with zipfile.ZipFile(path := model.save(folder), "a") as archive:
        for name, labels in files.items():
            archive.writestr(name, "\n".join(labels))
    return path


def test_readable_labels_win_over_ids(add, tmp_path):
    ids, french = ("/m/01", "/m/02", "/m/03"), ("fourmi", "abeille", "mouche")
    path = with_label_files(tmp_path, ids=ids, fr=french, en=NAMES)
    assert add(path)[1]["resize"] == "stretch"
    assert add.model.labels == convlet.load(path).labels == NAMES
    assert in_format_1(path).recipe.labels == ids
    assert convlet.load(with_label_files(tmp_path, fr=french, en=NAMES)).labels == french


def test_custom_visions_names_in_a_constant(add, tmp_path):
    keys = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}
    side = """names = Constant<value = string[3] {"ant", "bee", "fly"}>() loss = Softmax(z)
        i = ArgMax(loss) classLabel = ai.onnx.ml.ArrayFeatureExtractor(names, i)"""
    _, keys = add(export(tmp_path / "m.onnx", side, keys, ("classLabel", "loss")))
    assert (add.model.labels, keys["channels"], keys["resize"]) == (NAMES, "bgr", "stretch")


def test_a_preset_keeps_the_files_channel_order(add, tmp_path):
    path = export(tmp_path / "m.onnx", keys={"Image.BitmapPixelFormat": "Bgr8"})
    assert "--channels bgr --mean 103.939" in add(path, *INDEX)[0]
    printed, keys = add(path, *INDEX, "--preset", "torchvision")
    assert (keys["channels"], keys["mean"]) == ("bgr", [103.53, 116.28, 123.675])
    assert "channels bgr the model's metadata" in printed
    assert add(path, *INDEX, "--preset", "unit", "--channels", "rgb")[1]["channels"] == "rgb"
    assert in_format_1(path, "[preprocess]", 'preset = "unit"').recipe.preprocess.channels == "rgb"


def test_custom_vision_states_its_crop(add, tmp_path):
    path = export(tmp_path / "m.onnx", SOFTMAX, CUSTOM_VISION)
    assert add(path, *INDEX)[1]["resize"] == prepare(path).recipe.preprocess.resize == "fill"
    assert in_format_1(path).recipe.preprocess.resize == 9


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_custom_visions_properties_beside_its_tflite(add, tmp_path, encoding):
    (tmp_path / "metadata_properties.json").write_text(json.dumps(CUSTOM_VISION), encoding)
    _, keys = add(classifier().save(tmp_path), *INDEX)
    assert (keys["resize"], keys["std"]) == ("fill", [255] * 3)


def test_a_converted_keras_model_is_stretched_only_by_add(add, tmp_path):
    path = classifier(np.uint8, (1 / 255, 0)).save(tmp_path)
    printed, keys = add(path, *INDEX)
    assert (
        keys["resize"] == "stretch" and "converted from Keras" in printed and "guess" not in printed
    )
    assert prepare(path).recipe.preprocess.resize == 4
    in_format_1(path, 'labels = "index"')
    assert add(tmp_path / "old.toml")[1]["resize"] == 4


@pytest.mark.parametrize("unknown", [{"output": "scores"}, {"classes": 1001}])
def test_add_says_where_it_guessed(add, tmp_path, unknown):
    path = classifier(np.uint8, (1 / 255, 0), **unknown).save(tmp_path)
    printed, keys = add(path, *INDEX)
    assert keys["resize"] == 4 and "that is a guess" in printed and "--resize stretch" in printed
    assert "a guess" not in add(path, *INDEX, "--resize", "fill")[0]


def test_pytorchs_tflite_is_not_taken_for_keras(add, tmp_path):
    (model := classifier()).graph.tensors[0].name = "serving_default_args_0:0"
    printed, keys = add(model.save(tmp_path), *INDEX, "--preset", "inception")
    assert keys["resize"] == 4 and "resize 4 the preset inception" in printed
    assert "guess" not in printed and "--resize stretch" in printed


def test_a_range_that_contradicts_the_model_is_obeyed_and_pointed_out(add, tmp_path):
    path = classifier(np.int8, (1 / 255, -128)).save(tmp_path)
    printed, keys = add(path, *INDEX, "--preset", "torchvision")
    assert keys["std"] == [58.395, 57.12, 57.375] and "suggests --mean 0 --std 255" in printed
    assert "suggests" not in add(path, *INDEX, "--preset", "unit")[0]

    path = export(tmp_path / "m.onnx", keys=ULTRALYTICS)
    assert "suggests --mean 0 --std 255" in add(path, "--mean", "127.5", "--std", "127.5")[0]
    assert "suggests" not in add(path, "--preset", "ultralytics")[0]


def test_ultralytics_stretches_for_a_non_square_input(add, tmp_path):
    path = export(tmp_path / "m.onnx", keys=ULTRALYTICS | {"imgsz": [6, 8]}, shape="1, 3, 6, 8")
    assert add(path)[1]["resize"] == "stretch"
    assert in_format_1(path).recipe.preprocess.resize == "fill"


def test_the_signatures_first_output_holds_the_scores(add, tmp_path):
    model = TFLiteModel((1, 4, 4, 3))
    heads = [model.add("FULLY_CONNECTED", 0, noise(3, 48, seed=n), -1) for n in range(3)]
    outputs = [s.TensorMapT(f"output_{n}", head) for n, head in enumerate(heads)]
    model.model.signatureDefs = [
        s.SignatureDefT([s.TensorMapT("x", 0)], outputs, "serving_default")
    ]
    model.graph.outputs = [heads[1], heads[0], heads[2]]
    path, x = save_tflite(model.model, tmp_path / "heads.tflite"), noise(1, 4, 4, 3)
    (tmp_path / "species.txt").write_text("\n".join(NAMES))
    expected = LiteRT(path).interpreter.get_signature_runner()(x=x)
    assert "first of 3 outputs" in add(path, "--preset", "unit")[0]
    np.testing.assert_allclose(add.model.run(x), expected["output_0"], 1e-4)
    add(path, "--preset", "unit", "--scores", "output_2")
    np.testing.assert_allclose(add.model.run(x), expected["output_2"], 1e-4)
    assert in_format_1(path, 'labels = "species.txt"').outputs[0].name == f"t{heads[1]}"


@pytest.mark.parametrize(
    ("quant", "mean", "std"),
    [
        ((1 / 255, -128), 0, 255),
        ((1, -128), 0, 1),
        ((1 / 127.5, -1), 127.5, 127.5),
        ((0.1, 0),) * 3,
    ],
)
def test_an_int8_input_shows_its_range(add, tmp_path, quant, mean, std):
    printed, keys = add(classifier(np.int8, quant).save(tmp_path), *INDEX)
    if mean is quant:
        assert not keys and "which range" in printed
    else:
        assert (keys["mean"], keys["std"]) == ([mean] * 3, [std] * 3)


@pytest.mark.parametrize(
    ("scale", "shift", "std", "channels"),
    [
        (1 / 255, [0, 0, 0], 1, "rgb"),
        (1 / 127.5, [-1, -1, -1], 1, "rgb"),
        (4.4, [-2.1, -2.0, -1.8], 255, "rgb"),
        (1.0, [-123, -117, -104], 1, "rgb"),
        (1.0, [-104, -117, -123], 1, "bgr"),
        (0.458, [-0.03, -0.088, -0.188], None, None),  # Inception's, after torchvision's own
    ],
)
def test_a_graph_that_rescales_shows_its_range(add, tmp_path, scale, shift, std, channels):
    body = "a = Mul(x, scale) b = Add(a, shift) c = Conv(b, w) p = GlobalMaxPool(c) y = Flatten(p)"
    constants = {"shift": np.float32(shift).reshape(3, 1, 1), "w": noise(3, 3, 3, 3)}
    path = save(tmp_path / "m.onnx", "float[1, 3, 8, 8]", body, scale=scale, **constants)
    printed, keys = add(path, *INDEX)
    if std:
        assert (keys["mean"], keys["std"], keys["channels"]) == ([0] * 3, [std] * 3, channels)
    else:
        assert not keys and "which range" in printed


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("optimum_multilabel", {"output": "sigmoid"}),
        ("checkpoint_regression", {"output": "regression"}),
        ("customvision_string_constant.onnx", {"channels": "bgr", "resize": "stretch"}),
        ("customvision_full_image", {"resize": "fill"}),
        ("state", {"resize": "stretch"}),
    ],
)
def test_reported_files(add, data, name, expected):
    assert expected.items() <= add(data / "reported" / name)[1].items()


def timm(folder, kind, trained=None, **changes):
    config = json.loads((checkpoints.write(folder, kind, **changes) / "config.json").read_text())
    config["pretrained_cfg"] |= trained or {}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(("fixed", "side"), [(False, 48), (True, 80)])
def test_a_dynamic_vit_runs_at_its_input_size(tmp_path, fixed, side):
    trained = {"input_size": [3, 48, 48], "fixed_input_size": fixed}
    config = json.loads((timm(tmp_path, "timm_vit", trained) / "config.json").read_text())
    config["model_args"] |= {"img_size": 80, "dynamic_img_size": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert convlet.load(tmp_path).input_shape == (1, 3, side, side)


def test_timms_backbone_as_transformers_wraps_it(tmp_path):
    expected = convlet.load(timm(tmp_path, "timm")).embed(WHITE)
    folder = timm(tmp_path / "wrapped", "timm", architectures=["TimmWrapperModel"])
    tensors = load_file(folder / "model.safetensors").items()
    wrapped = {f"timm_model.{key}": t for key, t in tensors if not key.startswith("fc.")}
    save_file(wrapped, folder / "model.safetensors")
    np.testing.assert_allclose(convlet.load(folder).embed(WHITE), expected, atol=1e-6)


def test_a_crop_larger_than_the_photo_is_named(tmp_path):
    with pytest.raises(ConvletError, match=r"crop_pct = 1\.15.*--resize"):
        convlet.load(timm(tmp_path, "timm", {"crop_pct": 1.15})).classify(WHITE)
