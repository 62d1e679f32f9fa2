"""Checkpoints in the hub's form, against what timm and transformers answer."""

import csv
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import convlet
from convlet import ConvletError
from convlet.formats import hub
from convlet.loading.prepare import prepare
from tests import tiny
from tests.data import assert_close
from tests.library.checkpoints import LOGITS, NAMES, X, shard, write

CLEAR = {"burger": 933, "pizza": 963, "shuttle": 812, "zebra": 340}


@pytest.mark.parametrize("kind", LOGITS)
def test_logits_are_pytorchs(tmp_path, kind):
    model = convlet.load(write(tmp_path, kind), size=(64, 64))
    assert_close(model.run(X)[:, :3], np.array([LOGITS[kind]]))
    assert model.labels == (None if kind.endswith("headless") else NAMES)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights(tmp_path, dtype):
    half, full = write(tmp_path / "half", "timm", dtype), write(tmp_path / "full", "timm")
    tensors = load_file(half / "model.safetensors")
    save_file({k: v.astype(np.float32) for k, v in tensors.items()}, full / "model.safetensors")
    assert np.array_equal(convlet.load(half).run(X), convlet.load(full).run(X))


def test_layers_and_tensors_have_the_checkpoints_names(tmp_path):
    folder = write(tmp_path, "timm")
    tensors = load_file(folder / "model.safetensors")
    weighted = {name.removesuffix(".weight") for name, t in tensors.items() if t.ndim > 1}
    assert weighted <= {layer.name for layer in prepare(folder).layers}
    model = convlet.load(folder)
    assert_close(model.extract(X, "layer4").mean((2, 3)), model.extract(X, "global_pool"))


def test_a_transformer_has_one_layer_for_queries_keys_and_values(tmp_path):
    layers = {layer.name: layer for layer in prepare(write(tmp_path, "vit")).layers}
    block = "vit.encoder.layer.0"
    assert [name.removeprefix(f"{block}.") for name in layers if name.startswith(block)] == [
        "layernorm_before",
        "attention.qkv",
        "attention",
        "attention.output.dense",
        "layernorm_after",
        "intermediate.dense",
        "output.dense",
    ]


@pytest.mark.parametrize(
    ("kind", "head", "backbone", "changes"),
    [
        ("timm", "fc.", "", {"num_classes": 0}),
        ("timm_mobilenet", "classifier.", "", {"num_classes": 0}),
        ("timm_vit", "head.", "", {"num_classes": 0}),
        ("resnet", "classifier.", "resnet.", {}),
        ("mobilenet_v2", "classifier.", "mobilenet_v2.", {}),
        ("vit", "classifier.", "vit.", {"architectures": ["ViTModel"]}),
    ],
)
def test_a_headless_checkpoint_gives_the_heads_input(tmp_path, kind, head, backbone, changes):
    expected = convlet.load(write(tmp_path / "whole", kind)).embed(tiny.picture())
    path = write(tmp_path / "headless", kind, **changes) / "model.safetensors"
    tensors = load_file(path).items()
    save_file({k.removeprefix(backbone): v for k, v in tensors if not k.startswith(head)}, path)
    model = convlet.load(path)
    assert model.labels is None
    assert_close(model.embed(tiny.picture()), expected)


def test_a_classifier_that_has_lost_its_head_is_refused(tmp_path):
    path = write(tmp_path, "timm") / "model.safetensors"
    save_file({k: v for k, v in load_file(path).items() if not k.startswith("fc.")}, path)
    with pytest.raises(ConvletError, match="no classifier 'fc'"):
        convlet.load(tmp_path)


def test_tensors_under_transformers_inner_names_are_left_to_the_export(tmp_path):
    path = write(tmp_path, "vit") / "model.safetensors"
    save_file({k.replace("encoder.layer", "layers"): v for k, v in load_file(path).items()}, path)
    with pytest.raises(hub.UnknownArchitecture, match="save_original_format"):
        convlet.load(tmp_path)


def test_shards_are_one_model_and_are_all_added(tmp_path, cli):
    folder = shard(write(tmp_path / "bugs", "vit"))
    assert cli("add", folder, "--models", tmp_path / "models")[0] == 0
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert_close(convlet.load(tmp_path / "models/bugs").run(X), np.array([LOGITS["vit"]]))
    with pytest.raises(ConvletError, match="model-00002-of-00002"):
        convlet.load(folder)


@pytest.mark.parametrize("places", [{}, [], {"a": "../a.safetensors"}, {"a": "a.bin"}, {"a": 1}])
def test_an_index_names_only_safetensors_beside_it(tmp_path, places):
    shard(write(tmp_path, "vit"))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    with pytest.raises(ConvletError, match="not an index"):
        convlet.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("timm_mobilenet", {"model_args": None}),
        ("timm_mobilenet", {"model_args": {"act_layer": None, "drop_path_rate": 0.2}}),
        ("vit", {"pruned_heads": {}, "problem_type": None, "finetuned_from": "anything"}),
    ],
)
def test_null_and_irrelevant_keys_are_accepted(tmp_path, kind, changes):
    assert_close(convlet.load(write(tmp_path, kind, **changes)).run(X), np.array([LOGITS[kind]]))


def test_what_a_checkpoint_does_not_say_is_not_guessed(tmp_path):
    assert convlet.load(write(tmp_path / "a", "timm", label_names=None)).labels is None
    (write(tmp_path / "b", "resnet") / "preprocessor_config.json").unlink()
    with pytest.raises(ConvletError, match="preset"):
        convlet.load(tmp_path / "b").classify(tiny.picture())


def test_a_multi_label_model_scores_each_class_alone(tmp_path):
    folder = write(tmp_path, "resnet", problem_type="multi_label_classification")
    assert_close(convlet.load(folder).run(X), 1 / (1 + np.exp(-np.array([LOGITS["resnet"]]))))
    assert prepare(folder).recipe.activation == "none"


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("timm", {"architecture": "resnet50d"}, "'resnet50d'"),
        ("timm", {"global_pool": "max"}, "global_pool = 'max'"),
        ("timm", {"model_args": {"output_stride": 8}}, "output_stride = 8"),
        ("timm_vit", {"architecture": "vit_base_patch16_siglip_224"}, "siglip"),
        ("timm_vit", {"global_pool": "map"}, "global_pool = 'map'"),
        ("timm_vit", {"model_args": {"dynamic_img_pad": True}}, "dynamic_img_pad = True"),
        ("timm_vit", {"model_args": {"norm_layer": "rmsnorm"}}, "norm_layer = 'rmsnorm'"),
        ("timm_mobilenet", {"architecture": "efficientnet_b0_gn"}, "'efficientnet_b0_gn'"),
        ("timm_mobilenet", {"model_args": {"act_layer": "gelu"}}, "act_layer = 'gelu'"),
        ("timm_mobilenet", {"model_args": {"pad_type": "valid"}}, "pad_type = 'valid'"),
        ("resnet", {"model_type": "swin"}, "'swin'"),
        ("mobilenet_v1", {"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ("vit", {"architectures": ["ViTForMaskedImageModeling"]}, "'ViTForMaskedImageModeling'"),
        ("vit", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("vit", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("vit", {"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ("dinov2_headless", {"architectures": ["Dinov2Backbone"]}, "'Dinov2Backbone'"),
    ],
)
def test_an_unsupported_configuration_is_named_in_the_error(tmp_path, kind, changes, message):
    with pytest.raises(
        hub.UnknownArchitecture, match=rf"{message}.*convlet add.*convlet\[export\]"
    ):
        hub.check(write(tmp_path, kind, **changes) / "config.json")
    with pytest.raises(hub.UnknownArchitecture, match=message):
        convlet.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("timm", {"pretrained_cfg": {"input_size": "big"}}, "makes no sense"),
        ("timm", {"pretrained_cfg": {"std": [0, 0, 0]}}, "makes no sense"),
        ("timm", {"model_args": [1]}, "makes no sense"),
        ("mobilenet_v1", {"model_type": "mobilenet_v2"}, "no tensor"),
        ("vit", {"num_hidden_layers": 3}, "no tensor 'vit.encoder.layer.2"),
        ("vit", {"num_hidden_layers": 1}, "'vit.encoder.layer.1.* no place"),
        ("vit", {"qkv_bias": False}, "key.bias' have no place"),
        ("vit", {"num_attention_heads": 5}, "5 head"),
        ("dinov2", {"use_swiglu_ffn": False}, "no tensor"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(tmp_path, kind, changes, message):
    with pytest.raises(ConvletError, match=message):
        convlet.load(write(tmp_path, kind, **changes))


def test_bad_weights_are_refused(tmp_path):
    path = write(tmp_path, "timm") / "model.safetensors"
    save_file(load_file(path) | {"layer1.0.se.fc1.weight": np.ones(1)}, path)
    with pytest.raises(ConvletError, match=r"layer1\.0\.se\.fc1"):
        convlet.load(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ConvletError, match="not a whole safetensors file"):
        convlet.load(tmp_path)
    path.unlink()
    with pytest.raises(ConvletError, match=r"no model\.safetensors"):
        convlet.load(tmp_path)


@pytest.mark.parametrize("name", ["conv1.weight", "bn1.running_var", "fc.bias"])
def test_weights_that_are_not_numbers_are_refused(tmp_path, name):
    path = write(tmp_path, "timm") / "model.safetensors"
    tensors = load_file(path)
    tensors[name].flat[0] = np.nan
    save_file(tensors, path)
    with pytest.raises(ConvletError, match=rf"{name.split('.')[0]}.* not a number"):
        convlet.load(tmp_path)


def test_a_size_beyond_the_limits_is_refused(tmp_path):
    with pytest.raises(ConvletError, match="MiB of tensors at once"):
        convlet.load(write(tmp_path, "timm"), size=(3600, 3600))


def test_resnet18_answers_as_timm_does(data):
    """On every tenth photo. The service's tests send them all."""
    with (data / "photos/timm_resnet18.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))[::10]
    model = convlet.load("resnet18", threads=1)
    pairs = [(model.classify(data / "photos" / row["file"])[0], row) for row in rows]
    assert np.mean([p.index == int(row["top1_index"]) for p, row in pairs]) >= 0.99
    assert np.median([abs(p.score - float(row["top1_score"])) for p, row in pairs]) < 0.005


@pytest.mark.parametrize("name", ["resnet50", "hf:microsoft/resnet-50"])
def test_published_resnets_name_the_clear_photos(data, name):
    model = convlet.load(name, threads=1)
    found = {photo: model.classify(data / f"photos/clear/{photo}.jpg")[0] for photo in CLEAR}
    assert {photo: best.index for photo, best in found.items()} == CLEAR
    assert found["zebra"].label == "zebra"
