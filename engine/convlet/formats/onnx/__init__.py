"""ONNX files: `read` makes a Graph of one, and `writer.write` makes one of a Graph."""

from convlet.formats.onnx.file import companions
from convlet.formats.onnx.reader import read

__all__ = ["companions", "read"]
