"""watch.toml, names, and what the command refuses before it starts."""

import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet.errors import ConvletError
from convlet_watch import names
from convlet_watch.config.file import ConfigFile
from convlet_watch.config.parsing import parse
from convlet_watch.program import watch

GOOD = """\
format = 1  # for ever

[cameras.drive]
source = "rtsp://admin:s3cret@127.0.0.1/stream"

# The one by the road.
[sensors.gate]
camera = "drive"
crop = [
  1, 2, 30, 40,
]  # measured in May
threshold = 0.9

# The bins go out on Tuesday.
[sensors."Müll tonne"]
camera = "drive"
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("threshold", "treshold", "line 12, sensors.gate.treshold: .* nearest is threshold"),
        ("0.9", "90", "line 12, sensors.gate.threshold: it must be less than or equal to 1"),
        ("0.9", "true", "line 12, sensors.gate.threshold: it must be a number"),
        ("0.9", "0,9", "line 12, threshold: this is not TOML"),
        ("= 0.9", "=\xa00.9", r"line 12, threshold: .* invisible character, U\+00A0"),
        ("# for ever", '\n[mqtt]\npassword = "s3cret"', "line 3, mqtt.password: .* username"),
        ("30, 40,", "30,", r"line 9, sensors.gate.crop: it must be \[x, y, width, height\]"),
        ('"]\ncamera = "drive"', '"]\ncamera = "driv"', 'line 16, sensors."Müll tonne".camera'),
        ('"]\ncamera = "drive"', '"]', 'line 15, sensors."Müll tonne".camera: it is missing'),
        ("source", "sorce", "line 4, cameras.drive.sorce: .* nearest is source"),
        ("rtsp://", "rstp://", "line 4, cameras.drive.source: an address must start with"),
        ("rtsp://", "", "line 4, cameras.drive.source: an address must start with"),
        ("s3cret", "s3cret/x", "line 4, cameras.drive.source: .* write / . # as"),
        ("s3cret", "${ABSENT}", "line 4, cameras.drive.source: .* no variable ABSENT"),
        ('stream"', "stream", "line 4, source: this is not TOML"),
        ("[cameras.drive]", "[cameras]", r"line 4, cameras.source: .* \[cameras.NAME\]"),
        ("[cameras.drive]", "[camera.drive]", "line 3, camera: .* nearest is cameras"),
        ("[sensors.gate]", '[sensors." "]', "line 7, .* a name must be"),
        ("format = 1", "format = 2", "line 1, format: .* Upgrade"),
        ("# for ever", '\n[mqtt]\nhost = "mqtt://a:s3cret@b"', "line 3, mqtt.host: .* no scheme"),
        ("# for ever", '\n[mqtt]\nprefix = "a/#"', "line 3, mqtt.prefix"),
    ],
)
def test_a_mistake_gets_its_line_and_key_and_never_a_password(old, new, message):
    with pytest.raises(ConvletError, match=f"^watch.toml, {message}") as raised:
        parse(GOOD.replace(old, new, 1))
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(tmp_path, encoding):
    (tmp_path / "watch.toml").write_text(GOOD, encoding, newline="\r\n")
    assert ConfigFile(tmp_path).read() == parse(GOOD)


def test_a_password_from_the_environment_may_hold_anything(monkeypatch):
    monkeypatch.setenv("SECRET", secret := 'a/b@c:d#e?%20 "ü')
    mqtt = '[mqtt]\npassword = "${SECRET}"\nusername = "$${SECRET}"'
    config = parse(GOOD.replace("s3cret", "${SECRET}") + mqtt)
    address = urlsplit(config.cameras["drive"].source)
    assert (address.hostname, unquote(address.password)) == ("127.0.0.1", secret)
    assert (config.mqtt.username, config.mqtt.password) == ("${SECRET}", secret)


def test_edits_keep_comments_links_and_permissions(tmp_path):
    (real := tmp_path / "real.toml").write_text(GOOD)
    real.chmod(0o640)
    (tmp_path / "watch.toml").symlink_to(real)
    file = ConfigFile(tmp_path)
    file.edit({("sensors", "gate"): {"crop": [5, 6, 7, 8], "threshold": None}})
    edited = GOOD.replace("[\n  1, 2, 30, 40,\n]", "[5, 6, 7, 8]").replace("threshold = 0.9\n", "")
    assert real.read_text() == edited
    file.edit({("sensors", "gate"): None, ("sensors", 'a."b"'): {"camera": "drive"}})
    assert list(file.read().sensors) == ["Müll tonne", 'a."b"']
    assert '# The bins go out on Tuesday.\n[sensors."Müll tonne"]' in real.read_text()
    with pytest.raises(ConvletError, match="no such camera"):
        file.edit({("sensors", "new"): {"camera": "absent"}})
    assert "absent" not in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "sensors",
    [
        'sensors = {old = {camera = "a"}}\n[cameras.a]\nsource = "b"',
        'sensors.old.camera = "a"\n[cameras.a]\nsource = "b"',
        '[cameras.a]\nsource = "b"\n[sensors]\nold = {camera = "a"}',
        '[cameras.a]\nsource = "b"\n[sensors]\nold.camera = "a"',
        '[sensors.old]\ncamera = "a"\n[cameras.a]\nsource = "b"\n[sensors.other]\ncamera = "a"',
    ],
)
def test_tables_are_edited_however_they_are_written(tmp_path, sensors):
    (tmp_path / "watch.toml").write_text(sensors)
    file = ConfigFile(tmp_path)
    file.edit({("sensors", "new"): {"camera": "a"}})
    file.edit({("sensors", "old"): {"crop": [1, 2, 3, 4]}})
    assert file.read().sensors["old"].crop == (1, 2, 3, 4)
    file.edit({("sensors", "old"): None})
    assert file.read().sensors.keys() - {"other"} == {"new"}


@given(st.text("./%2Ff#+ aü", min_size=1, max_size=12))
def test_any_name_is_one_visible_folder_and_one_level_of_a_topic(name):
    folder = names.as_folder(name)
    assert "/" not in folder and not folder.startswith(".")
    assert names.from_folder(folder) == name == unquote(names.as_topic(name))
    assert not set(names.as_topic(name)) & set("/+#")


@pytest.mark.parametrize(
    ("cameras", "host", "message"),
    [
        ([], "127.0.0.1", "has no watch.toml"),
        (["a=b"], "0.0.0.0", "Set CONVLET_API_KEY"),
        (["http://127.0.0.1/?password=s3cret"], "127.0.0.1", "takes NAME=SOURCE"),
        (["a=ftp://me:s3cret@127.0.0.1"], "127.0.0.1", "--camera: an address must start with"),
        (["drive=absent"], "127.0.0.1", "--camera drive: there is no such file or folder"),
        (["a=me:s3cret@127.0.0.1/stream"], "127.0.0.1", "an address that starts with rtsp://"),
    ],
)
def test_refusals_at_the_start(tmp_path, monkeypatch, cameras, host, message):
    monkeypatch.delenv("CONVLET_API_KEY", raising=False)
    with pytest.raises(ConvletError, match=message) as raised:
        watch(tmp_path, cameras, host, 0)
    assert "s3cret" not in str(raised.value)


def test_without_the_extra_it_says_what_to_install(tmp_path):
    program = (
        "import sys; sys.modules.update(av=None, paho=None, tomlkit=None, convlet_watch=None)\n"
        "import convlet_cli; convlet_cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "watch", tmp_path], capture_output=True)
    assert done.returncode == 1
    assert done.stderr.count(b"\n") == 1 and b"pip install 'convlet[watch]'" in done.stderr
