"""The command that compiles the kernels ahead of time."""

import argparse
from typing import Any

from bigclust.cli import flags


def add_commands(commands: Any) -> None:
    flags.add_command(commands, "compile", _compile, "compile the kernels ahead of time, as when building an image")


def _compile(_: argparse.Namespace) -> int:
    from bigclust.pipeline.compiling import compile_kernels
    from bigclust.pipeline.progress import show_progress

    with show_progress() as progress:
        summary = compile_kernels(progress)
    flags.say(summary)
    return 0
