"""Names from a model or a folder stay text in the terminal, in every command."""

import json

import onnx
import pytest

from convlet.system.text import printable
from convlet.tools import bench
from tests import tiny

CODE, SHOWN = "\x1b[2J\x9b", r"\x1b[2J\x9b"


@pytest.fixture
def names(tmp_path, monkeypatch):
    """A model, photos and a broken photo, with terminal codes in every name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "_TURN_SECONDS", 0)
    folder = tiny.write_folder(f"m{CODE}")
    (folder / "labels.txt").write_text(json.dumps([CODE + label for label in tiny.LABELS]))
    model = onnx.load(folder / "tiny.onnx")
    model.graph.node[0].name += CODE
    onnx.save(model, folder / "tiny.onnx")
    for label, colour in ("red", "red"), ("green", "blue"):
        (photos := tmp_path / "photos" / (CODE + label)).mkdir(parents=True)
        (photos / "1.png").write_bytes(tiny.picture(colour))
        (photos / f"{CODE}.png").write_bytes(b"")


@pytest.mark.parametrize(
    "arguments",
    [
        f"classify photos/{CODE}red/1.png photos/{CODE}red/{CODE}.png --model m{CODE}",
        f"inspect m{CODE}",
        f"inspect absent{CODE}.onnx --{CODE}",
        f"bench m{CODE}",
        f"add m{CODE} --models out{CODE}",
        f"eval m{CODE} --images photos",
        f"quantize m{CODE} --images photos --out out{CODE}",
        f"teach --base m{CODE} --images photos --out out{CODE}",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_terminal_codes_are_escaped(cli, names, arguments):
    printed = "".join(cli(*arguments.split(" "))[1:])
    assert SHOWN in printed
    assert all(line.isprintable() for line in printed.split("\n"))


def test_any_script_is_left_as_it_is():
    words = "می\u200cروم 👩\u200d🌾 猫\u3000犬 C:\\photos"
    assert printable(words) == words
    assert printable("a\nb\u202ec\udcff") == r"a\nb\u202ec\udcff"
