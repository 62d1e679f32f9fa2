"""From a folder of photos to each one's class."""

import unicodedata

import pytest

from convlet import ConvletError
from convlet.tools.evaluate.dataset import read_examples
from convlet.tools.photos import list_classes, list_photos
from tests.tiny import picture

PETS = ("cat", "dog", "fish")
THOUSAND = tuple(f"thing {index}" for index in range(1000))


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(picture())
    return folder


def by_folder(root, names, labels, label_file=None):
    make(root, *(f"{name}/a.png" for name in names))
    found = {e.path.parent.name: e.index for e in read_examples(root, labels, label_file)}
    return [found[name] for name in names]


def by_table(root, text, labels=PETS, encoding="utf-8"):
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return [(str(e.path.relative_to(root)), e.index) for e in read_examples(root, labels)]


def test_photos_are_listed_and_junk_is_not(tmp_path):
    make(tmp_path, "b/deep/2.JPG", "b/no extension", "a/1.png", "a/._1.png", "__MACOSX/a/1.png")
    make(tmp_path, ".git/3.png", "a/@eaDir/1.png")
    for junk in ("a/Thumbs.db", "a/notes.txt", "a/broken.jpg"):
        (tmp_path / junk).write_text("junk")
    (tmp_path / "empty").mkdir()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    expected = [tmp_path / n for n in ("a/1.png", "a/broken.jpg", "b/deep/2.JPG", "b/no extension")]
    assert list_photos(tmp_path) == expected
    assert list_classes(tmp_path) == {"a": expected[:2], "b": expected[2:]}


def test_folders_without_photos(tmp_path):
    with pytest.raises(ConvletError, match="no photos"):
        list_photos(tmp_path)
    with pytest.raises(ConvletError, match="No such file"):
        read_examples(tmp_path / "gone", PETS)
    with pytest.raises(ConvletError, match=r"no subfolders.*labels\.csv"):
        read_examples(make(tmp_path, "loose.png"), PETS)


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (["Fish", "cat"], PETS, [2, 0]),
        (["2", "00"], PETS, [2, 0]),
        (["1", "3"], ("3", "2", "1"), [2, 0]),
        (["0", "1"], ("1", "2", "3"), [0, 1]),
        (["great_white-shark", "tinca tinca"], ("tench, Tinca tinca", "great white shark"), [1, 0]),
        (["cardigan", "Cardigan"], ("Cardigan, Welsh corgi", "cardigan"), [1, 0]),
        (["n01440764_dog", "001.Fish"], PETS, [1, 2]),
        (
            [unicodedata.normalize("NFD", "Käfer"), "КОШКА", "犬"],
            ("犬", "кошка", "Käfer"),
            [2, 1, 0],
        ),
        (["n00000009", "n00000001", "n00000005"], PETS, [2, 0, 1]),
        (["0", "999"], THOUSAND, [0, 999]),
        (["0", "999"], ("background", *THOUSAND), [1, 1000]),
        (["0", "999"], tuple(map(str, range(1001))), [1, 1000]),
        (["1", "1000"], ("background", *THOUSAND), [1, 1000]),
        (["0", "999"], (*THOUSAND, "background"), [0, 999]),
        (["Cat", "emu", "Unknown"], (*PETS, "unknown"), [0, 3, 3]),
        (["1", "2", "7"], ("2", "1", "unknown"), [1, 0, 2]),
        (["thing 0"], ("background", *THOUSAND), [1]),
    ],
)
def test_folders_are_matched_to_classes(tmp_path, names, labels, expected):
    assert by_folder(tmp_path, names, labels) == expected


def test_wordnet_ids_come_from_the_label_file(tmp_path):
    file = tmp_path / "synsets.txt"
    file.write_text("n00000003 cat\nn00000002 dog\nn00000001 fish\n")
    assert by_folder(tmp_path, ["n00000001", "n00000003"], PETS, file) == [2, 0]


@pytest.mark.parametrize(
    ("names", "labels", "cause"),
    [
        (["cat", "fishh", "emu"], PETS, r'no class "emu", "fishh" \(is it "fish"\?\)'),
        (["crane"], ("crane", "crane"), "fits the model's classes 0 .* and 1"),
        (["1", "3"], PETS, "class 3, but the model's classes are 0 to 2"),
        (["n01440764"], PETS, "WordNet id.*--labels"),
    ],
)
def test_what_cannot_be_matched_is_named(tmp_path, names, labels, cause):
    with pytest.raises(ConvletError, match=cause):
        by_folder(tmp_path, names, labels)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "file,class_index\na.png,2\nb c.png,0",
        "a.png,2\nb c.png,0\n",
        'sep=;\r\n"File";"Class Index"\r\n"a.png";2,0\r\n;\r\nb c.png; 0 \r\n\r\n',
        "My photos\n\nclass_index\tnote\tfilename\n2\tx, y\ta.png\n0\t\tb c.png\n",
        ",file,class_index\n0,a.png,2.0\n1,b c.png,0.0\n2,a.png,2.0\n",
        "image,label\na.png,Fish\nb c.png,cat\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    assert by_table(tmp_path, text, encoding=encoding) == [("a.png", 2), ("b c.png", 0)]


def test_file_names_from_other_systems(tmp_path):
    stored = unicodedata.normalize("NFD", "été/a.png")
    assert by_table(make(tmp_path, stored), "été\\a.png,1") == [(stored, 1)]
    assert by_table(make(tmp_path, "b c.png"), "b\u00a0c.png,1") == [("b c.png", 1)]


def test_an_index_column_is_not_read_as_names(tmp_path):
    assert by_table(tmp_path, "file,class_index\na.png,1", ("1", "2")) == [("a.png", 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs the heading"),
        ("file,class_index\n", "lists no photos"),
        ("file,class_index\na.png,1\nb.png\n", "line 3: expected a file and its class"),
        ("file,class_index\na.png,-1\n", 'line 2: "-1" is not a class index'),
        ("file,class_index\na.png,1.5\n", 'line 2: "1.5" is not a class index'),
        ("file,class_index\na.png,1\na.png,2\n", "line 3: a.png already has another class"),
    ],
)
def test_a_faulty_table_is_refused_by_line(tmp_path, text, cause):
    with pytest.raises(ConvletError, match=cause):
        by_table(tmp_path, text)
