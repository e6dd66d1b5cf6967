"""python -m benchmarks.everything [--methods A,B] [--inputs PATTERN] [--interfaces PATTERN] [--every-combination]

The peer shown is the fastest whose quality is as good as ours or, failing that, the fastest of all.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from unittest.mock import patch

import pandas as pd

import bigclust as bc
from benchmarks.everything.contests import CONTESTS
from benchmarks.everything.inputs import all_inputs
from benchmarks.everything.runner import OURS, Runner
from benchmarks.harness import (
    WORK,
    command_line,
    forget_high_water,
    high_water,
    isolated,
    natural_labels,
    print_header,
    print_row,
    two_workers,
)

_LEAST_PATIENCE = 2


def choose_peer(quality, ours, peers):
    """Its name and result, and the ratio of its time to ours, in words."""
    finished = {name: result for name, result in peers.items() if "seconds" in result}
    stopped = {name: result for name, result in peers.items() if "at_least" in result}
    if "seconds" not in ours:
        name = min(finished, key=lambda name: finished[name]["seconds"], default=next(iter(peers)))
        return name, peers[name], "lost" if finished else ""
    equal = {
        name: result for name, result in finished.items() if quality.is_as_good(result["quality"], ours["quality"])
    }
    if candidates := equal or finished:
        name = min(candidates, key=lambda name: candidates[name]["seconds"])
        return name, peers[name], f"{peers[name]['seconds'] / ours['seconds']:.2f}" + ("" if equal else ", worse")
    name = next(iter(stopped or peers))
    return name, peers[name], f"> {peers[name]['at_least'] / ours['seconds']:.1f}" if stopped else ""


def through_command_line(method, given, settings, limit, client=None):
    x, classes = given.load()
    out = WORK / "everything/result"
    contest, flags = CONTESTS[method], ["--scale=none", "--overwrite", "--out", out]
    shutil.rmtree(out, ignore_errors=True)
    command = contest.command.format(**settings).split() or [
        *("fit", "--method", contest.method or method, "--no-report"),
        *(f"--set=model.{name}={json.dumps(value)}" for name, value in settings.items()),
    ]
    flags += ["--cluster", client.scheduler.address] if client else []
    if client:
        client.run(forget_high_water)
    try:
        result = isolated(command_line, *command, given.lake(x), *flags, limit=limit)
    except subprocess.TimeoutExpired:
        if client:
            with patch.dict(os.environ):
                client.restart()
        return {"failure": f"over {limit:.3g} s"}
    except RuntimeError as error:
        return {"failure": f"failed: {str(error).strip().splitlines()[-1]}"[:70]}
    rows = pd.DataFrame(x[:500_000]).add_prefix("x") if method in ("gaussian", "mixture") else x
    quality = None if contest.command else contest.quality.measure(rows, classes, natural_labels(out), bc.load(out))
    peak = max(client.run(high_water).values()) if client else result["peak"]
    return {"seconds": result["wall"], "peak": peak, "quality": quality}


def cell(result):
    if "seconds" not in result:
        return result.get("failure", "")
    quality = "" if result["quality"] is None else f", {result['quality']:.4g}"
    return f"{result['seconds']:.3g} s, {result['peak'] / 1e6:.0f} MB{quality}"


def contest(method, inputs, options, client):
    quality, peers, settings_for, *_ = CONTESTS[method]
    titles = "Command line", "Two workers"
    print_header(f"{method} (time, memory, {quality.name})", "Estimator", "Peer", "Its figures", "Ratio", *titles)
    with ExitStack() as stack:
        runners = {name: stack.enter_context(closing(Runner(method, name))) for name in (OURS, *peers)}
        for given in inputs:
            settings = settings_for(given.load()[0], given.k)
            ours = runners[OURS].run(given, settings, options.limit)
            patience = max(options.patience * ours["seconds"], _LEAST_PATIENCE) if "seconds" in ours else options.limit
            theirs = {name: runners[name].run(given, settings, patience) for name in peers}
            name, result, ratio = choose_peer(quality, ours, theirs)
            is_wanted = "seconds" in ours and re.search(options.interfaces, given.name)
            others = [
                through_command_line(method, given, settings, 2 * options.limit, on) if is_wanted else {}
                for on in (None, client)
            ]
            print_row(given.name, cell(ours), name, cell(result), ratio, *map(cell, others))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", default=",".join(CONTESTS))
    parser.add_argument("--inputs", default="", help="a regular expression for their names")
    parser.add_argument("--interfaces", default="", help="one for those to give the command line and the cluster too")
    parser.add_argument("--every-combination", action="store_true")
    parser.add_argument("--limit", type=float, default=60, help="seconds after which our fit is stopped")
    parser.add_argument("--patience", type=float, default=2.5, help="a peer is stopped at this many times our time")
    options = parser.parse_args()
    inputs = [given for given in all_inputs(options.every_combination) if re.search(options.inputs, given.name)]
    with two_workers() as client:
        for method in options.methods.split(","):
            contest(method, inputs, options, client)
