"""The manual lists exactly the operators that the importers have."""

import re

import pytest

from convlet.formats.caffe.layers import operator as caffe
from convlet.formats.keras.network import operator as keras
from convlet.formats.ncnn.layer import operator as ncnn
from convlet.formats.tflite.operands import operator as tflite
from tests.data import ROOT


@pytest.mark.parametrize(("title", "table"), [("TFLite", tflite), ("Caffe", caffe), ("ncnn", ncnn)])
def test_operator_list(title, table):
    section = (ROOT / "docs" / "formats.md").read_text().split(f"\n## {title}\n\n")[1]
    listed = re.findall(r"`(\w+)`", section.partition("\n\n")[0])
    assert set(listed) - {"Input"} == set(table)


def test_keras_layer_list():
    section = (ROOT / "docs" / "formats.md").read_text().split("\n### Keras layers\n")[1]
    listed = set(re.findall(r"`([A-Z]\w+)`", section.partition("\n\n- ")[0]))
    assert listed == {name for name in keras if not re.match(r"tf\.|Random|Custom>|.*V\d$", name)}
