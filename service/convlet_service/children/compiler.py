"""The short-lived process that compiles one model. A parser's memory and faults end with it."""

from pathlib import Path
from typing import Any

from convlet.errors import ConvletError
from convlet.loading.prepare import prepare_source
from convlet.loading.source import locate
from convlet.system import cache
from convlet_service.ipc.wire import Frame, answer_frames


def answer(frame: Frame) -> Frame:
    """Takes the model's name and options, and gives either `_compile`'s frame or a sentence."""
    try:
        return _compile(*frame.message)
    except (ConvletError, OSError) as error:
        sentence = str(error)
    except Exception as error:
        sentence = f"loading the model failed with {error!r:.500}"
    return Frame(sentence.encode(errors="replace").decode())


def _compile(name: str, options: dict[str, Any]) -> Frame:
    """The Prepared and the local files that it came from, with the descriptor of its plan."""
    source = locate(name, **options)
    prepared = prepare_source(source)
    prepared.settings.require()
    files = [*([] if source.pinned else source.files()), source.manifest.labels]
    plan = cache.hold(prepared.plan) if isinstance(prepared.plan, Path) else prepared.plan
    return Frame((prepared, [f for f in files if isinstance(f, Path)]), b"", [plan])


if __name__ == "__main__":
    answer_frames(answer)
