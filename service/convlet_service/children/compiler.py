"""The short-lived process that compiles one model. A parser's memory and faults end with it."""

import os

from convlet.errors import ConvletError
from convlet.loading.options import LoadOptions
from convlet.loading.prepare import prepare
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


def _compile(name: str, options: LoadOptions) -> Frame:
    """The model's `ModelInfo` in plain values, with a descriptor of its plan."""
    prepared = prepare(name, options)
    prepared.recipe.require()
    return Frame(prepared.to_dict(), b"", [os.dup(prepared.plan.descriptor)])


if __name__ == "__main__":
    answer_frames(answer)
