"""The manual lists exactly the operators that the importers have."""

import re

import pytest

from convlet.formats.caffe.layers import operator as caffe
from convlet.formats.ncnn.layer import operator as ncnn
from convlet.formats.tflite.operands import operator as tflite
from tests.data import ROOT


@pytest.mark.parametrize(("title", "table"), [("TFLite", tflite), ("Caffe", caffe), ("ncnn", ncnn)])
def test_operator_list(title, table):
    section = (ROOT / "docs" / "formats.md").read_text().split(f"\n## {title}\n\n")[1]
    listed = re.findall(r"`(\w+)`", section.partition("\n\n")[0])
    assert set(listed) - {"Input"} == set(table)
