"""Checks two published transformers against transformers itself, on real photos.

    make install EXTRAS="export test"
    python -m tests.library.against_published [FIRST:LAST]

The photos are a slice of every third one in the test data: 0:200 unless given.
"""

import sys

import numpy as np
import torch
import transformers as hf
from PIL import Image, ImageOps

import convlet
from tests.data import DATA, assert_close
from tests.library.test_published import DINOV2, EMBEDDING, LOGITS, VIT, noise
from tests.service.harness import Server


def tensors(name, photos):
    processor = hf.AutoImageProcessor.from_pretrained(name)
    for photo in photos:
        with Image.open(photo) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
        yield processor(upright, return_tensors="pt").pixel_values


def check_recorded(recorded, output):
    found = output[0, : len(recorded)].numpy()
    print(f"recorded: {[round(float(value), 6) for value in found]}")
    assert_close(np.array(recorded), found, 1e-5)


def check_vit(photos):
    model = hf.AutoModelForImageClassification.from_pretrained(VIT)
    same, differences = [], []
    with Server("--model", f"hf:{VIT}", workers=1) as server:
        for photo, x in zip(photos, tensors(VIT, photos), strict=True):
            scores = model(x).logits[0].softmax(0)
            best = server.classify(photo.read_bytes()).json()["predictions"][0]
            same.append(best["index"] == int(scores.argmax()))
            differences.append(abs(best["score"] - float(scores.max())))
    print(
        f"{VIT} over HTTP: the same class on {sum(same)} of {len(same)}, scores differ by "
        f"{np.median(differences):.5f} (median) and {max(differences):.5f} (most)"
    )
    assert np.mean(same) >= 0.99
    assert np.median(differences) < 0.005
    check_recorded(LOGITS, model(torch.from_numpy(noise(224))).logits)


def check_dinov2(photos):
    model, ours = hf.AutoModel.from_pretrained(DINOV2), convlet.load(f"hf:{DINOV2}")
    cosines = []
    for photo, x in zip(photos, tensors(DINOV2, photos), strict=True):
        expected = model(x).pooler_output[0].double().numpy()
        both = np.array([ours.run(x.numpy())[0], ours.embed(photo)], np.float64)
        cosines.append(both @ expected / np.linalg.norm(both, axis=1) / np.linalg.norm(expected))
    tensor, photo = np.min(cosines, axis=0)
    print(f"{DINOV2}: cosines of at least {tensor:.9f} on the same tensor, {photo:.4f} by photo")
    assert tensor >= 0.999
    for size, recorded in EMBEDDING.items():
        check_recorded(recorded, model(torch.from_numpy(noise(size))).pooler_output)


def main(part="0:200"):
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    photos = sorted(DATA.glob("photos/imagenet/*.jpg"))[::3][slice(*map(int, part.split(":")))]
    check_vit(photos)
    check_dinov2(photos[::5])


if __name__ == "__main__":
    main(*sys.argv[1:])
