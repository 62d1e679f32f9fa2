import shutil
import subprocess
import sys

import pytest

from tests import tiny
from tests.service.clients import RED, assert_refused, label
from tests.service.harness import Server, wait_for


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("updates")


@pytest.fixture(scope="module")
def watching(root):
    models = tiny.write_folder(root / "models/tiny").parent
    settings = {"workers": 2, "watch_interval": 0.05, "cache_dir": root / "cache"}
    with Server("--models", models, **settings) as server:
        yield server


@pytest.fixture
def watched(watching, root):
    """The folder that `watching` serves. After each test it holds only `tiny` again."""
    yield (models := root / "models")
    for entry in {*models.iterdir()} - {models / "tiny"}:
        entry.unlink() if entry.is_symlink() else shutil.rmtree(entry)
    if not (models / "tiny/model.toml").exists():
        tiny.write_folder(models / "tiny")
    wait_for(lambda: {id: m["error"] for id, m in watching.models().items()} == {"tiny": None})


def state(server, model, key="state"):
    return server.models().get(model, {}).get(key)


def test_add_break_mend_and_remove(watching, watched):
    server, models = watching, watched
    whole = (models / "tiny/tiny.onnx").read_bytes()
    tiny.write_folder(models / ".staging")
    (tiny.write_folder(models / "other", shift=1) / "labels.txt").write_text("one\n")
    assert "1 labels" in wait_for(lambda: state(server, "other", "error"))
    assert_refused(server.classify(RED, model="other"), 503, "not_ready", "1 labels")
    assert label(server.classify(RED)) == "red"
    for body, names in (({}, ["other", "tiny"]), ({"ready": True}, ["tiny"])):
        index = server.client.post("/v2/repository/index", json=body).json()
        assert [model["name"] for model in index] == names

    tiny.write_folder(models / "other", shift=1)
    wait_for(lambda: state(server, "other") == "ready")
    assert label(server.classify(RED, model="other")) == "green"
    assert_refused(server.classify(RED), 400, "model_required", "other, tiny")

    (models / "tiny/tiny.onnx").write_bytes(whole[: len(whole) // 2])
    assert "tiny.onnx" in wait_for(lambda: state(server, "tiny", "error"))
    assert server.metric("convlet_model_load_failed", model="tiny") == 1
    assert label(server.classify(RED, model="tiny")) == "red"
    (models / "tiny/tiny.onnx").write_bytes(whole)
    wait_for(lambda: state(server, "tiny", "error") is None)

    shutil.rmtree(models / "other")
    wait_for(lambda: list(server.models()) == ["tiny"])
    assert 'model="other"' not in server.client.get("/metrics").text
    assert_refused(server.classify(RED, model="other"), 404, "unknown_model")


def test_server_starts_empty_and_turns_ready_with_its_first_model(tmp_path):
    with Server("--models", tmp_path, workers=1, watch_interval=0.1) as server:
        assert_refused(server.client.get("/readyz"), 503, "not_ready")
        assert_refused(server.classify(RED), 503, "not_ready")
        tiny.write_folder(tmp_path / "tiny")
        wait_for(lambda: server.client.get("/readyz").status_code == 200)
        assert label(server.classify(RED)) == "red"


def test_one_models_folder_given_as_the_folder_of_models_is_pointed_out(models):
    with Server("--models", models / "tiny", workers=1) as server:
        assert any("Give it to --model," in line["message"] for line in server.log())


def test_named_files_take_options_and_are_watched_too(models, tmp_path):
    file = tiny.write_onnx(tmp_path / "loose.onnx", shift=1)
    arguments = "--model", file, "--preset", "unit", "--labels", "index", "--models", models
    with Server(*arguments, workers=1, default_model="loose", watch_interval=0.1) as server:
        assert label(server.classify(RED)) == "1"
        assert label(server.classify(RED, model="tiny")) == "red"
        tiny.write_onnx(file, shift=2)
        wait_for(lambda: label(server.classify(RED)) == "2")


def test_odd_entries_of_the_folder(watching, watched):
    names, logged = ["می\u200cشود", "鳥\u3000類", "a\u00a0b", "पक्षी"], len(watching.log())
    (watched / "loop").symlink_to("loop")
    for name in ("bell\a", *names):
        (watched / name).symlink_to("tiny")
    wait_for(lambda: all(state(watching, name) == "ready" for name in names))
    assert watching.models().keys() == {"tiny", *names}
    assert all(label(watching.classify(RED, model=name)) == "red" for name in names)
    warnings = [line["message"] for line in watching.log()[logged:] if line["level"] == "warning"]
    assert sorted(message.split()[0] for message in warnings) == ["'bell\\x07'", "'loop'"]


def test_emptied_folder_shows_an_error_and_serves_on(watching, watched):
    for file in (watched / "tiny").iterdir():
        file.unlink()
    assert "model.toml" in wait_for(lambda: state(watching, "tiny", "error"), 20)
    assert label(watching.classify(RED)) == "red"


def test_damaged_plan_is_never_run_and_is_rebuilt(models, tmp_path):
    def truncate(file):
        file.truncate(100)

    def zero(file):
        file.write(bytes(2000))

    with Server("--models", models, workers=1, watch_interval=0.05, cache_dir=tmp_path) as server:
        right = server.classify(RED).json()["predictions"]
        for damage in (truncate, zero):
            [plan] = tmp_path.glob("plans/*.plan")
            assert not plan.stat().st_mode & 0o222
            plan.chmod(0o644)
            with plan.open("r+b") as file:
                damage(file)
            assert_refused(server.classify(RED), 503, "not_ready", "compiled again")
            assert wait_for(lambda: server.classify(RED).json().get("predictions"), 30) == right
        assert state(server, "tiny", "error") is None


def test_model_added_under_a_name_with_vowel_signs(watching, watched):
    name = "पक्षी-นกน้ำ"
    command = ["add", watched / "tiny", "--id", name, "--models", watched]
    subprocess.run([sys.executable, "-m", "convlet_service", *command], check=True)
    wait_for(lambda: state(watching, name) == "ready")


def test_new_workers_do_not_need_a_deleted_cache(watching, root):
    shutil.rmtree(root / "cache")
    for worker in watching.workers():
        worker.kill()
    assert label(watching.classify(RED)) == "red"


def test_new_worker_does_not_need_a_writable_cache(models, tmp_path):
    (tmp_path / "cache").touch()
    with Server("--models", models, workers=1, cache_dir=tmp_path / "cache") as server:
        server.workers()[0].kill()
        assert label(server.classify(RED)) == "red"
