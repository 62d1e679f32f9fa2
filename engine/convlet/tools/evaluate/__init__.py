"""A model's accuracy and speed on photos whose classes are known."""

import os
import time
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import prepare_source
from convlet.loading.source import locate
from convlet.runner import Runner
from convlet.tools.evaluate.dataset import read_examples
from convlet.tools.evaluate.figures import Answer, Report, summarise
from convlet.tools.photos import Unreadable, map_photos
from convlet.tools.progress import Progress, silent, tracked


def evaluate(
    model: str | os.PathLike[str],
    images: Path,
    options: LoadOptions = NO_OPTIONS,
    progress: Progress = silent,
) -> Report:
    """Classifies a photo on each core at once, as a busy server does."""
    source = locate(model, options)
    runner, named_by = Runner(prepare_source(source)), source.options.labels
    labels, _ = runner.prepared.recipe.require()
    examples = read_examples(images, labels, named_by if isinstance(named_by, Path) else None)

    def answer(photo: Path) -> Answer:
        data, start = photo.read_bytes(), time.perf_counter()
        best = runner.predictions(runner.run(runner.tensor(data)).outputs[0], top_k=5)
        return Answer(best, time.perf_counter() - start)

    answers, unreadable = {}, []
    photos = [example.path for example in examples]
    results = tracked(map_photos(answer, photos), len(photos), "Classifying", progress)
    for example, result in zip(examples, results, strict=True):
        if isinstance(result, Unreadable):
            unreadable.append(result)
        else:
            answers[example] = result
    if not answers:
        first = unreadable[0]
        raise ConvletError(
            f"None of the {len(examples)} photos could be read. {first.file}: {first.error}"
        )
    return summarise(runner.prepared, answers, unreadable)
