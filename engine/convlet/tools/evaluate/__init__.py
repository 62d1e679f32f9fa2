"""A model's accuracy and speed on photos whose classes are known."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading.options import NO_OPTIONS, LoadOptions
from convlet.loading.prepare import prepare_source
from convlet.loading.source import locate
from convlet.runner import Runner
from convlet.tools.evaluate.dataset import read_examples
from convlet.tools.evaluate.figures import Answer, Outcome, Report, outcomes, summarise
from convlet.tools.photos import Region, Unreadable, map_photos
from convlet.tools.progress import Progress, silent, tracked


@dataclass(frozen=True)
class Evaluation:
    report: Report
    outcomes: list[Outcome]  # of every photo, in the data set's order


def evaluate(
    model: str | os.PathLike[str],
    images: Path,
    options: LoadOptions = NO_OPTIONS,
    progress: Progress = silent,
) -> Evaluation:
    runner, labels, label_file = open_model(model, options)
    examples = read_examples(images, labels, label_file)
    answered = answer_all(runner, [example.region for example in examples])
    counted = tracked(answered, len(examples), "Classifying", progress)
    results = dict(zip(examples, counted, strict=True))
    answers = {example: each for example, each in results.items() if isinstance(each, Answer)}
    unreadable = [each for each in results.values() if isinstance(each, Unreadable)]
    if not answers:
        first = unreadable[0]
        raise ConvletError(
            f"None of the {len(examples)} photos could be read. {first.file}: {first.error}"
        )
    return Evaluation(summarise(runner.prepared, answers, unreadable), outcomes(results, labels))


def open_model(
    model: str | os.PathLike[str], options: LoadOptions = NO_OPTIONS
) -> tuple[Runner, Sequence[str], Path | None]:
    """A classifier, with its labels and the file that they came from."""
    source = locate(model, options)
    runner, named_by = Runner(prepare_source(source)), source.options.labels
    labels, _ = runner.prepared.recipe.require()
    return runner, labels, named_by if isinstance(named_by, Path) else None


def answer_all(runner: Runner, regions: Sequence[Region]) -> Iterator[Answer | Unreadable]:
    """Classifies a photo on each core at once, as a busy server does."""

    def answer(region: Region) -> Answer:
        data, start = region.path.read_bytes(), time.perf_counter()
        output = runner.run(runner.tensor(data, region.crop)).outputs[0]
        return Answer(runner.predictions(output, top_k=5), time.perf_counter() - start)

    return map_photos(answer, regions)
