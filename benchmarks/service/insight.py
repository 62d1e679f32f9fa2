"""Checks /embed and /explain with trained models. It downloads DINOv2 and ViT, and times nothing.

python -m benchmarks.service.insight

Embeddings: with DINOv2-small and 50 classes of three photos each, a new photo's nearest neighbour
has the right class 81% of the time.

Heat maps: six photos are each pasted into each corner of a grey picture. The peak lies on the
photo in all 24 cases, for ResNet-18, the 8-bit MobileNet V2 and ViT-B/16. The depth at which a
transformer is read (three quarters of its blocks) was chosen on that same ViT.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import convlet
from benchmarks.service.inputs import QUANTIZED_MOBILENET, encode
from convlet.tools.photos import list_classes
from tests.data import DATA
from tests.service.harness import Server

EMBEDDER, TRANSFORMER = "hf:facebook/dinov2-small", "hf:google/vit-base-patch16-224"
SIDE, SUBJECT = 448, 200  # pixels


def nearest_neighbours(folder: Path) -> None:
    model, vectors, names, largest = convlet.load(EMBEDDER), {}, {}, 0.0
    with Server("--model", EMBEDDER) as server:
        for part in ("train", "test"):
            photos = [(n, p) for n, paths in list_classes(folder / part).items() for p in paths]
            answers = (server.client.post("/embed", content=p.read_bytes()) for _, p in photos)
            vectors[part] = np.array([answer.json()["embedding"] for answer in answers])
            names[part] = np.array([name for name, _ in photos])
            largest = max(largest, np.abs(vectors[part][0] - model.embed(photos[0][1])).max())
    nearest = names["train"][(vectors["test"] @ vectors["train"].T).argmax(1)]
    print(
        f"{EMBEDDER}: the nearest photo has the right class {(nearest == names['test']).mean():.0%}"
    )
    print(f"/embed differs from Model.embed by at most {largest:g}")


def corners_found(server: Server, photo: Path) -> int:
    """In how many corners of a plain picture the heat map's peak lies on the photo."""
    with Image.open(photo) as opened:
        subject = ImageOps.fit(opened.convert("RGB"), (SUBJECT, SUBJECT))
    found = 0
    for corner in np.ndindex(2, 2):
        picture, start = Image.new("RGB", (SIDE, SIDE), "gray"), np.array(corner) * (SIDE - SUBJECT)
        picture.paste(subject, (int(start[1]), int(start[0])))
        plain, heated = (_explained(server, picture, heat) for heat in (False, True))
        # The hottest point is the one nearest to the photo under the strongest red.
        miss = np.abs(heated - (0.35 * plain + 0.65 * np.array([255, 0, 0]))).sum(-1)
        miss[(plain == heated).all(-1)] = np.inf
        peak = np.array(np.unravel_index(miss.argmin(), miss.shape)) * SIDE / len(miss)
        found += bool(((start <= peak) & (peak < start + SUBJECT)).all())
    return found


def _explained(server: Server, picture: Image.Image, heat: bool) -> np.ndarray:
    query = {"heat": str(heat), "crop": f"0,0,{SIDE},{SIDE}"}
    response = server.client.post("/explain", content=encode(picture, "PNG"), params=query)
    assert response.is_success, response.text
    return np.asarray(Image.open(io.BytesIO(response.content)), float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the test data")
    parser.add_argument("--only", choices=["embed", "explain"])
    arguments = parser.parse_args()
    if arguments.only != "explain":
        nearest_neighbours(arguments.data / "photos/custom")
    if arguments.only == "embed":
        return
    photos = sorted((arguments.data / "photos/clear").glob("*.jpg"))
    for model in ("resnet18", arguments.data / QUANTIZED_MOBILENET, TRANSFORMER):
        with Server("--model", model, "--labels", "imagenet") as server:
            found = {photo.stem: corners_found(server, photo) for photo in photos}
        print(f"{model}: corners found, of 4: {found}", flush=True)


if __name__ == "__main__":
    main()
