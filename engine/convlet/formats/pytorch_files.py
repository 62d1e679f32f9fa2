"""What a file from torch.save holds, told from the names in its bytes. It is never unpickled."""

import re
import zipfile
import zlib
from pathlib import Path

_HEAD_BYTES = 4 << 20
_BEFORE_1_6 = rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46"
_TO_ONNX = 'torch.onnx.export({}.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx")'

STATE_DICT = (
    "a PyTorch checkpoint, which holds weights but no graph. For a torchvision or timm "
    "classifier, run `convlet add` on it, with the export extra. Load any other in PyTorch, and "
    f"add the result of {_TO_ONNX.format('model')}"
)
# By a pattern of the modules that a pickle names.
_WHOLE_MODELS = {
    rb"ultralytics\.nn\.": (
        "a pickled Ultralytics model, which Convlet never opens. Run "
        "`yolo export model={name} format=onnx`, and add the .onnx file"
    ),
    rb"models\.(yolo|common)\b": (
        "a pickled YOLOv5 model, which Convlet never opens. In YOLOv5's folder, run "
        "`python export.py --weights {name} --include onnx`, and add the .onnx file"
    ),
    rb"fastai\.learner": (
        "a pickled fastai learner, which Convlet never opens. Load it with load_learner, and add "
        f"the result of {_TO_ONNX.format('learn.model')}"
    ),
    rb"__torch__": (
        "a TorchScript model, which Convlet never opens. Load it with torch.jit.load, and add the "
        "file from torch.save(model.state_dict(), path)"
    ),
    rb"torch\.nn\.modules\.(conv|linear)": (
        "a pickled whole PyTorch model, which Convlet never opens. Load it in PyTorch, and add the "
        f"file from torch.save(model.state_dict(), path), or from {_TO_ONNX.format('model')}"
    ),
}


def describe(path: Path) -> str | None:
    """What the file is and what to do with it, or None if it is not PyTorch's."""
    if (pickled := _pickled(path)) is None:
        return None
    for pattern, advice in _WHOLE_MODELS.items():
        if re.search(pattern, pickled):
            return advice.replace("{name}", path.name)
    return STATE_DICT


def _pickled(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            head = file.read(32)
            if re.match(_BEFORE_1_6, head, re.DOTALL):
                return file.read(_HEAD_BYTES)
        if not head.startswith(b"PK"):
            return None
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2]: name for name in archive.namelist()}
            if "data.pkl" in names:
                return archive.open(names["data.pkl"]).read(_HEAD_BYTES)
            return b"" if "archive_format" in names else None
    except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return None
