"""A child that is forked while another thread is at work in the library."""

import subprocess
import sys

import pytest

import convlet
from tests import tiny

# A new process, since what hangs a child is above all a module that is half imported. That import
# is held up here until the fork is over, or else for a moment.
SCRIPT = """
import os, signal, sys, threading, numpy, convlet
folder, call, module = sys.argv[1:]
model = convlet.load(folder)
work = {
    "extract": lambda: model.extract(numpy.ones(model.input_shape), "pool").size,
    "load": lambda: convlet.load(folder + "/tiny.onnx", size=(16, 16)).id,
    "classify": lambda: model.classify(folder + "/red.png")[0].label,
}[call]
importing, forked = threading.Event(), threading.Event()

def hold_up(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith(module):
        importing.set()
        forked.wait(0.3)

sys.addaudithook(hold_up)
threading.Thread(target=work).start()
assert importing.wait(60)
if not (child := os.fork()):
    signal.alarm(20)
    print(work(), flush=True)
    os._exit(0)
forked.set()
sys.exit(os.waitpid(child, 0)[1])
"""


@pytest.mark.parametrize(
    ("call", "module", "answer"),
    [
        ("extract", "passes/__init__.py", "8"),
        ("load", "passes/__init__.py", "tiny"),
        ("classify", "image/decoding.py", "red"),
    ],
)
def test_the_child_can_do_the_same_work(cache, colours, call, module, answer):
    convlet.load(colours)
    (colours / "red.png").write_bytes(tiny.picture("red"))
    command = [sys.executable, "-c", SCRIPT, colours, call, module]
    assert subprocess.check_output(command, text=True, timeout=120).split() == [answer]
