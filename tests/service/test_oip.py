"""The Open Inference Protocol, against Triton's own client and against generated requests."""

import base64
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

from tests import tiny
from tests.data import assert_close
from tests.service.clients import RED, assert_refused
from tests.service.harness import Server

X = np.random.default_rng(0).random((2, 3, 16, 16), np.float32)
LOGITS = 8 * X.mean(axis=(2, 3))
INFER = "/v2/models/tiny/infer"


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def tensor(array, datatype="FP32", binary=True):
    return triton.InferInput("image", array.shape, datatype).set_data_from_numpy(array, binary)


def test_health_metadata_and_index(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "classification" in client.get_server_metadata()["extensions"]
    assert "model_repository" not in client.get_server_metadata()["extensions"]  # no load, unload
    metadata = client.get_model_metadata("tiny")
    assert metadata["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [-1, 3, 16, 16]}]
    assert metadata["outputs"] == [{"name": "logits", "datatype": "FP32", "shape": [-1, 3]}]
    [version] = metadata["versions"]
    assert all(client.is_model_ready("tiny", name) for name in ("", "1", version))
    assert not client.is_model_ready("tiny", "2") and not client.is_model_ready("nope")
    [described] = client.get_model_config("tiny")["input"]
    assert (described["format"], described["dims"]) == ("FORMAT_NCHW", [3, 16, 16])
    [listed] = client.get_model_repository_index()
    assert listed.items() >= {"name": "tiny", "version": version, "state": "READY"}.items()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False, None])
def test_tensors(client, binary_in, binary_out, compression):
    wanted = None if binary_out is None else [triton.InferRequestedOutput("logits", binary_out)]
    result = client.infer(
        "tiny",
        [tensor(X, binary=binary_in)],
        outputs=wanted,
        request_id="seven",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "seven"
    assert_close(result.as_numpy("logits"), LOGITS)


@pytest.mark.parametrize("binary", [True, False])
def test_encoded_images_and_classification(server, client, binary):
    pictures = [tiny.picture("blue", format="JPEG"), tiny.picture("red", (3000, 3000))]
    wanted = triton.InferRequestedOutput("logits", binary, class_count=2)
    result = client.infer("tiny", [tensor(np.array(pictures, object), "BYTES")], outputs=[wanted])
    rows = result.as_numpy("logits")
    assert rows.shape == (2, 2)
    for picture, (best, _) in zip(pictures, rows, strict=True):
        score, index, name = (best.decode() if binary else best).split(":")
        expected = server.classify(picture).json()["predictions"][0]
        found = {"index": int(index), "label": name, "score": pytest.approx(float(score), 1e-5)}
        assert found == expected


def test_errors_reach_the_client_as_messages(client):
    with pytest.raises(InferenceServerException, match=r"model takes \[-1, 3, 16, 16\]"):
        client.infer("tiny", [tensor(X[:, :2])])
    with pytest.raises(InferenceServerException, match="not a supported image"):
        client.infer("tiny", [tensor(np.array([b"hello"], object), "BYTES")])


def request(**changes):
    given = {"name": "image", "datatype": "FP32", "shape": [2, 3, 16, 16], "data": X.tolist()}
    return {"inputs": [given | changes]}


@pytest.mark.parametrize("nesting", [(-1,), (2, -1), (6, 16, 16), (1, 2, 3, 256)])
def test_nesting_that_agrees_with_the_shape(server, nesting):
    body = request(data=X.reshape(nesting).tolist())
    [output] = server.client.post(INFER, json=body).json()["outputs"]
    assert_close(np.reshape(output["data"], output["shape"]), LOGITS)


def test_raw_binary_request(server):
    def infer(body):
        headers = {"inference-header-content-length": "0"}
        return server.client.post(INFER, content=body, headers=headers)

    for body, logits in ((X[0].tobytes(), LOGITS[0]), (RED, [8, 0, 0])):
        response = infer(body)
        length = int(response.headers["inference-header-content-length"])
        result = triton.InferenceServerClient.parse_response_body(
            response.content, header_length=length
        )
        assert result.as_numpy("logits")[0] == pytest.approx(logits, abs=1e-4)
    assert_refused(infer(bytes(100)), 400, "bad_request", "3072 bytes")


def test_plain_json_may_be_nested_or_base64(server):
    [output] = server.client.post(INFER, json=request()).json()["outputs"]
    assert_close(np.reshape(output["data"], output["shape"]), LOGITS)
    encoded = request(datatype="BYTES", shape=[1], data=[base64.b64encode(RED).decode()])
    [output] = server.client.post(INFER, json=encoded).json()["outputs"]
    assert output["data"] == pytest.approx([8, 0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([], "JSON object"),
        ({"inputs": []}, "exactly one"),
        (request(name="x"), "Its input is 'image'"),
        (request(datatype="INT8"), "takes FP32"),
        (request(shape=[0, 3, 16, 16]), "positive"),
        (request(shape=[10**9, 3, 16, 16]), "batch"),
        (request(data=X.transpose(0, 2, 3, 1).tolist()), "nested as [2, 16, 16, 3]"),
        (request(data=[[0.0] * 767, [0.0] * 769]), "different lengths"),
        (request(data=[1.0]), "1 numbers"),
        (request(data=["1"] * X.size), "not a float32"),
        (request(data=[10**400] * X.size), "range"),
        (request(parameters={"binary_data_size": 4}), "0 bytes follow"),
        (request(datatype="BYTES", shape=[1], data=[1]), "base64"),
        (request() | {"outputs": [{"name": "y"}]}, "Its output is 'logits'"),
    ],
)
def test_bad_requests(server, body, words):
    assert_refused(server.client.post(INFER, json=body), 400, "bad_request", words)


def test_bad_bodies(server):
    assert_refused(server.client.post(INFER, content=b"[" * 99_999), 400, "bad_request", "JSON")
    nan = json.dumps(request(data=[float("nan")] * X.size))
    assert_refused(server.client.post(INFER, content=nan), 422, "not_a_number")
    headers = {"inference-header-content-length": "99"}
    assert_refused(server.client.post(INFER, content=b"{}", headers=headers), 400, "bad_request")


def test_quantised_channels_last_model(data):
    [file, *_] = sorted((data / "models/tflite").glob("mobilenet_v1*quant*.tflite"))
    with (
        Server("--model", file, "--labels", "index", workers=1) as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
    ):
        config = client.get_model_config(file.stem)
        [given], [output] = config["input"], config["output"]
        assert (given["format"], given["data_type"]) == ("FORMAT_NHWC", "TYPE_UINT8")
        with Image.open(data / "photos/clear/zebra.jpg") as photo:
            pixels = np.asarray(photo.resize(given["dims"][:2]))[None]
        x = triton.InferInput(given["name"], pixels.shape, "UINT8").set_data_from_numpy(pixels)
        raw = client.infer(file.stem, [x]).as_numpy(output["name"])
        wanted = triton.InferRequestedOutput(output["name"], class_count=1)
        [[best]] = client.infer(file.stem, [x], outputs=[wanted]).as_numpy(output["name"])
    assert (raw.dtype, raw.argmax()) == (np.uint8, 341)  # zebra, after the background class
    assert best.decode() == f"{raw.max() / 256:f}:341:341"


def test_schemathesis_finds_no_server_error(server, tmp_path):
    config = '[parameters]\n"path.model" = "tiny"\n"path.id" = "tiny"\n"query.model" = "tiny"\n'
    (tmp_path / "schemathesis.toml").write_text(config)
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as main; main()"]
    options = f"--checks {checks} --max-examples 20 --phases coverage,fuzzing --seed 1".split()
    options += ["--suppress-health-check", "all"]
    run = subprocess.run(
        [*command, "run", f"{server.url}/openapi.json", *options, "--request-timeout", "60"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    statuses = [line["status"] for line in server.log() if "status" in line]
    assert len(statuses) > 200 and max(statuses) < 500
    paths = {line.get("path") for line in server.log() if line.get("status") != 405}
    assert paths >= {"/classify", "/classify/batch", "/embed", "/explain"}


def test_a_model_offers_its_other_outputs(tmp_path):
    folder = tiny.write_folder(tmp_path / "tiny")
    model = onnx.load(folder / "tiny.onnx")
    features = onnx.helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", 8])
    model.graph.output.insert(0, features)
    onnx.save(model, folder / "tiny.onnx")
    expected = np.pad(X.mean(axis=(2, 3)), ((0, 0), (0, 5)))
    with (
        Server("--models", tmp_path, workers=2) as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
    ):
        listed = client.get_model_metadata("tiny")["outputs"]
        assert [output["name"] for output in listed] == ["logits", "features"]
        for count, binary in ((1, True), (2, True), (2, False)):
            wanted = [
                triton.InferRequestedOutput("features", binary),
                triton.InferRequestedOutput("logits"),
            ]
            result = client.infer("tiny", [tensor(X[:count])], outputs=wanted)
            assert_close(result.as_numpy("features"), expected[:count])
            assert_close(result.as_numpy("logits"), LOGITS[:count])
        assert len(client.infer("tiny", [tensor(X)]).get_response()["outputs"]) == 1
        with pytest.raises(InferenceServerException, match="for the scores"):
            client.infer(
                "tiny",
                [tensor(X)],
                outputs=[triton.InferRequestedOutput("features", class_count=1)],
            )
