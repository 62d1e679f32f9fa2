import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet import ConvletError
from convlet.loading import label_files

NAMES = ("tench, Tinca tinca", "金魚", "grand requin blanc é")


@pytest.mark.parametrize(
    "template",
    [
        "A\nB\nC",
        "A\r\nB\r\nC\r\n\r\n\r\n",
        "A\rB\rC\r",
        "  A \nB\t\nC\n",
        "0 A\n1 B\n2 C\n",
        "0  A\n\n1\tB\n2 C\n",
        "0,A\n1,B\n2,C\n",
        "2: C\n0: A\n1: B\n",
        "1 A\n2 B\n3 C\n",
        'index,name\n0,"A"\n1,B\n2,C\n',
        '"0","A",\n"1","B",\n,\n"2","C",\n',
        "0;A\n1;B\n2;C\n",
        "n01440764 A\nn01443537 B\nn01484850 C\n",
        '["A", "B", "C"]',
        '{"2": "C", "0": "A", "1": "B"}',
        '{"C": 2, "A": 0, "B": 1}',
        '{"0": ["n01440764", "A"], "1": ["n01443537", "B"], "2": ["n01484850", "C"]}',
        '{"id2label": {"0": "A", "1": "B", "2": "C"}}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, template, encoding):
    text = template.translate(dict(zip(b"ABC", NAMES, strict=True)))
    (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
    assert label_files.read(tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("0", "1", "2"),
        ("20 km/h", "30 km/h", "50 km/h"),
        ("1 euro", "2 euro", "5 euro"),
        ("1 euro", "2 euro"),
        ("0 stars", "1 stars", "unrated"),
        ("[unknown]", "cat"),
        ("crane", "crane"),
    ],
)
def test_names_that_only_look_like_something_else(names):
    assert label_files.parse("\n".join(names)) == names


def test_a_json_map_is_ordered_by_number_not_by_spelling():
    assert label_files.from_json({str(i): f"c{i}" for i in sorted(range(12), key=str)})[2] == "c2"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "no labels"),
        (b"\ncat\n\ndog\n", "line 3 is empty"),
        (b"0 cat\n1 dog\n3 emu\n", "class 2 has no name"),
        (b"0 cat\n1 dog\n1 emu\n", "class 2 has no name"),
        (b'{"0": "cat", "2": "dog"}', "class 1 has no name"),
        (b'["cat", "dog"', "not valid JSON"),
        (b'{"cat": "dog"}', "numbers to names"),
        (b'["cat", null]', "list of class names"),
        ("café\n".encode("cp1252"), "Save it as UTF-8"),
        (b"\0\1\2", "not a text file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "birds.txt").write_bytes(content)
    with pytest.raises(ConvletError, match=f"birds.txt.*{message}"):
        label_files.read(tmp_path / "birds.txt")


@given(st.lists(st.text('01 ,"[{\n\ra\ufeff', max_size=5), min_size=1, max_size=4))
def test_any_names_survive_being_written(tmp_path_factory, names):
    file, text = label_files.dumps(names)
    path = tmp_path_factory.getbasetemp() / file
    path.write_text(text, encoding="utf-8")
    assert label_files.read(path) == tuple(names)
