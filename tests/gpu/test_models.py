import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import convlet
from convlet import formats
from convlet.backends.cpu.compiler import compile_in_memory
from convlet.backends.cpu.context import Context
from convlet.backends.cpu.tuning.measure import noise
from convlet.backends.gpu import adapter
from convlet.graph import Graph, Port
from convlet.passes import optimize
from convlet_cli import main
from tests import tiny
from tests.data import ZEBRA, assert_close
from tests.gpu.test_shaders import on_gpu
from tests.service.harness import Server

pytestmark = pytest.mark.usefixtures("gpu")
QUANTIZED = ["mobilenet_v1_0.25_128_quant.tflite", "mobilenet_v1_0.75_192_quant.tflite"]


@pytest.mark.parametrize(
    "name", ["mobilenet_v1", "mobilenet_v2", "mobilenet_v3_small", "squeezenet1_1", "resnet18"]
)
def test_float_models_match_the_cpu(zoo, name):
    x = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    assert_close(convlet.load(zoo(name), device="gpu").run(x), convlet.load(zoo(name)).run(x))


@pytest.mark.parametrize("name", QUANTIZED)
def test_each_quantised_layer_is_within_a_step_of_the_cpu(data, name):
    graph = optimize(formats.read(data / "models" / "tflite" / name))
    ports = {
        t: Port("", t, t.dtype) for t in (graph.input.tensor, *(n.output for n in graph.nodes))
    }
    plan = compile_in_memory(replace(graph, outputs=tuple(ports.values())))
    values = dict(zip(ports, Context().run(plan, noise(plan.input)).outputs, strict=True))
    for node in graph.nodes:
        (x,) = node.inputs
        actual = on_gpu(Graph(ports[x], (ports[node.output],), [node])).run(values[x]).outputs[0]
        assert np.abs(actual.astype(int) - values[node.output]).max() <= 1, node.name


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantised_models_give_the_cpus_top_class(data, name):
    options = {"preset": "inception", "labels": data / "models" / "labels" / "imagenet_labels.txt"}
    path = data / "models" / "tflite" / name
    models = [convlet.load(path, device=device, **options) for device in ("cpu", "gpu")]
    for photo in sorted((data / "photos" / "clear").iterdir()):
        assert len({model.classify(photo, 1)[0].index for model in models}) == 1, photo.name


def test_an_adapter_without_timestamps_still_runs(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter, "find", lambda: replace(gpu, timestamps=False))
    program = on_gpu(optimize(formats.read(tiny.write_onnx(tmp_path / "tiny.onnx"))))
    result = program.run(np.ones(program.input.shape, np.float32))
    assert (result.outputs[0].tolist(), result.layer_seconds.size) == ([[8, 8, 8]], 0)


def test_serving_a_gpu_model_beside_a_cpu_model(gpu, tmp_path):
    tiny.write_folder(tmp_path / "models" / "plain", shift=1)
    source = tiny.write_folder(tmp_path / "tiny")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["add", str(source), "--device", "gpu", "--models", str(tmp_path / "models")])
    assert 'device = "gpu"' in (tmp_path / "models" / "tiny" / "model.toml").read_text()
    with Server("--models", tmp_path / "models", workers=2) as server:
        for model, label in (("tiny", "red"), ("plain", "green")) * 3:
            answer = server.client.post(f"/classify?model={model}", content=tiny.picture("red"))
            assert answer.json()["predictions"][0]["label"] == label
        found = {name: (m["device"], m["adapter"]) for name, m in server.models().items()}
        assert found == {"tiny": ("gpu", gpu.name), "plain": ("cpu", None)}
        assert gpu.name.startswith("software adapter") == ("llvmpipe" in gpu.name)
        assert any(gpu.name in line["message"] for line in server.log())
        if gpu.timestamps:
            series = 'count{algorithm="direct",layer="conv1",model="tiny",op="conv"} 3.0'
            assert series in server.client.get("/metrics").text


def test_without_the_extra_nothing_falls_back_to_the_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    monkeypatch.setattr(adapter, "find", adapter.find.__wrapped__)  # without its cached result
    model = tiny.write_folder(tmp_path / "t")
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["classify", str(ZEBRA), "--device", "gpu", "--model", str(model)])
    out, err = capsys.readouterr()
    assert out == ""
    assert "needs the gpu extra" in err.splitlines()[-1]


def test_without_a_driver_nothing_falls_back_to_the_cpu(tmp_path):
    """It needs a new process, because wgpu looks for drivers only once."""
    script = (
        "from wgpu.backends.wgpu_native import extras; extras.set_instance_extras(['Vulkan']); "
        "from convlet_cli import main; main()"
    )
    variables = {"VK_ICD_FILENAMES": "/nonexistent", "VK_DRIVER_FILES": "/nonexistent"}
    arguments = ["classify", "-", "--device", "gpu", "--model", tiny.write_folder(tmp_path / "t")]
    command, environment = [sys.executable, "-c", script, *arguments], os.environ | variables
    done = subprocess.run(command, input=tiny.picture(), env=environment, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert "no GPU adapter was found" in done.stderr.decode().splitlines()[-1]
