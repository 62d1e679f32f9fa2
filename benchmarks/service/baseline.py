"""The server that people write themselves: FastAPI, Pillow and ONNX Runtime.

Run one process for each core. BASELINE_MODEL names the ONNX file, and BASELINE_DRAFT=1 lets
Pillow decode JPEGs at a reduced scale.
"""

import io
import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, UploadFile
from PIL import Image, ImageOps

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
STD = np.array([58.395, 57.12, 57.375], np.float32)
DRAFT = os.environ.get("BASELINE_DRAFT") == "1"

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["BASELINE_MODEL"], options)
input_name = session.get_inputs()[0].name
app = FastAPI()


@app.post("/classify")
def classify(image: UploadFile) -> dict[str, list[dict[str, float]]]:
    """A plain `def` runs in FastAPI's threads, so one process can use both cores if it must."""
    photo: Image.Image = Image.open(io.BytesIO(image.file.read()))
    if DRAFT:
        photo.draft("RGB", (256, 256))
    ImageOps.exif_transpose(photo, in_place=True)
    if photo.mode != "RGB":
        photo = photo.convert("RGB")
    width, height = (round(side * 256 / min(photo.size)) for side in photo.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    photo = photo.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(photo.crop((left, top, left + 224, top + 224)), np.float32)
    x = ((pixels - MEAN) / STD).transpose(2, 0, 1)[None]
    logits = session.run(None, {input_name: x})[0][0]
    scores = np.exp(logits - logits.max())
    scores /= scores.sum()
    return {
        "predictions": [{"index": i, "score": scores[i]} for i in np.argsort(-scores)[:5].tolist()]
    }
