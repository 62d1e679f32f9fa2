"""Tells users how to install a package that is missing."""

import shlex
import sys


def install_command(requirement: str) -> str:
    """The pip command for this Python, whether or not its virtual environment is active.

    For an extra such as "convlet[gpu]", pip keeps the installed Convlet and adds only what the
    extra needs. So the command suits a wheel and a checkout alike, and compiles nothing.
    """
    return shlex.join([sys.executable, "-m", "pip", "install", requirement])
