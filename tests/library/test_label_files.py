import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet import ConvletError
from convlet.labels import files as label_files
from convlet.labels import imagenet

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
        "1. A\n2. B\n3. C\n",
        "0) A\n1) B\n2) C\n",
        '{"modelName": "m", "labels": ["A", "B", "C"], "imageSize": 32}',
        "task: classify\nimgsz:\n- 32\nnames:\n  1: B\n  0: A\n  2: C\n",
        'C,2\n"A",0\nB,1\n',
        "C;3\nA;1\nB;2\n",
        "C: 2\nA: 0\nB: 1\n",
        "{0: 'A',\n 2: 'C',\n 1: 'B'}",
        "['A',\n 'B',\n 'C']",
        "classes = ('A', 'B', 'C')",
        '"A"\n"B"\n"C"\n',
        '{"1": {"name": "B"}, "0": {"name": "A"}, "2": {"name": "C"}}',
        '[{"id": 2, "name": "C"}, {"id": 0, "name": "A"}, {"id": 1, "name": "B"}]',
        '[["C", 2], ["A", 0], ["B", 1]]',
        '{"label2id": {"C": "2", "A": "0", "B": "1"}}',
        'id,name,wnid\n0,"A",n1\n1,B,n2\n2,C,n3\n',
        '2,n3,C\n0,n1,"A"\n1,n2,B\n',
        "Our birds\n\nphotos\tclass Name\tlabel\n9\tC\t2\n50\tA\t0\n7\tB\t1\n",
        'wnid,name\nn1,"A"\nn2,B\nn3,C\n',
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
        ("class 0", "class 2", "class 1"),
        ("Boeing 747", "Airbus 320"),
        ("kite, toy", "crane, bird"),
        ("name", "label"),
        ("0 fingers", "1 finger", "2 fingers"),
        ("1 euro", "2 euro", "3 cent"),
        ("1. floor", "2. floor", "3. roof"),
        ("0,5 l", "1,5 l", "2,0 l"),
        tuple(sorted(f"{n} legs" if n != 1 else "1 leg" for n in range(12))),
    ],
)
def test_names_that_only_look_like_something_else(names):
    assert label_files.parse("\n".join(names)) == names


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_numbers_are_still_dropped_where_they_are_no_part_of_the_names(suffix):
    cranes = imagenet.names()
    numbered = "\n".join(f"{n} {name.split(',')[0]}" for n, name in enumerate(cranes))
    assert label_files.parse(numbered, suffix).count("crane") == 2
    assert label_files.parse("0,other\n1,other\n2,dog", suffix) == ("other", "other", "dog")


def test_a_json_map_is_ordered_by_number_not_by_spelling():
    assert (
        label_files.parse(json.dumps({i: f"c{i}" for i in sorted(range(12), key=str)}))[2] == "c2"
    )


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
        (b"fly 2\nant 0\nbee 1\n", "may be the class's or part of its name"),
        (b"1. ant\n10. fly\n2. bee\n", "may be the class's or part of its name"),
        (b"2 fingers\n0 fingers\n1 finger\n", "may be the class's or part of its name"),
        (b"fly,3\nant,0\nbee,1\n", "class 2 has no name"),
        (b"fly,n/a\nant,0\nbee,1\n", "'fly,n/a' has no class number"),
        (b"Our bugs\nfly,2\nant,0\nbee,1\n", "'Our bugs' has no class number"),
        (b'{"0": {"name": null}, "1": {"name": "bee"}}', "entry 1 has no name"),
        (b"0,ant,1\n1,bee,0\n", "two of its columns"),
        (b"0,ant,Ameise\n1,bee,Biene\n", "which column"),
        (b"id,name\n1,bee\n,fly\n0,ant\n", "not a class number"),
        (b"{'ant', 'bee'}", "a set has no order"),
        (b'{"names": ["a", "b"], "labels": ["b", "a"]}', "different classes"),
        (b"names: [ant, bee\n", "not valid YAML"),
        (b"['a', __import__('os')]", "nor a Python list"),
        (b'["cat", null]', "list of class names"),
        ("café\n".encode("cp1252"), "Save it as UTF-8"),
        (b"\0\1\2", "not a text file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "birds.txt").write_bytes(content)
    with pytest.raises(ConvletError, match=f"birds.txt.*{message}"):
        label_files.read(tmp_path / "birds.txt")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.yaml", "- no\n- 007\n- null"),
        ("m.csv", "no,007,null"),
        ("m.csv", '"no",""\n"007",""\n,\n"null",""'),
        ("m.csv", "0 no\n1 007\n2 null"),
        ("m.csv", "null, 2\nno, 0\n007, 1"),
        ("m.csv", "Label,\nno,\n007,\nnull,"),
    ],
)
def test_forms_that_the_suffix_tells(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert label_files.read(tmp_path / name) == ("no", "007", "null")


@given(st.lists(st.text("01 ,.:'\"[{\n\ra\ufeff", max_size=5), min_size=1, max_size=4))
def test_any_names_survive_being_written(tmp_path_factory, names):
    file, text = label_files.dumps(names)
    path = tmp_path_factory.getbasetemp() / file
    path.write_text(text, encoding="utf-8")
    assert label_files.read(path) == tuple(names)
