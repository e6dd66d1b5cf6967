"""A contender's own process, which stays warm from one input to the next, and is stopped if it takes too long."""

import multiprocessing
import os
import resource
import warnings
from functools import partial

import numpy as np
import psutil
from numba.core import event

from benchmarks.everything.contests import CONTESTS, estimator
from benchmarks.harness import best_time, forget_high_water, high_water
from bigclust.registry import estimator_class

OURS = "bigclust"
_MOST_SEEDS, _SECONDS_FOR_SEEDS = 7, 0.4


class Runner:
    def __init__(self, method, name):
        self._names, self._process = (method, name), None

    def run(self, given, settings, limit):
        """A dict of `seconds`, `peak` bytes beyond the input's and `quality`; or of `failure`.

        Quick fits are repeated with other seeds, for their median time and mean quality.
        """
        if self._process is None or not self._process.is_alive():
            self._pipe, other_end = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(other_end, *self._names))
            self._process.start()
            other_end.close()
        try:
            self._pipe.send((given, settings))
            if (answer := self._pipe.recv()) != "started":
                return answer
            if self._pipe.poll(limit):
                return self._pipe.recv() if (answer := self._pipe.recv()) == "ended" else answer
            answer = {"failure": f"over {limit:.3g} s", "at_least": limit}
        except (EOFError, ConnectionError):
            answer = {"failure": "crashed"}
        self.close()
        return answer

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe, method, name):
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_DATA, (int(0.75 * psutil.virtual_memory().total),) * 2)
    contest = CONTESTS[method]
    ours = contest.ours or estimator(f"bigclust:{estimator_class(contest.method or method).__name__}")
    contend = ours if name == OURS else contest.peers[name]
    warm = set()
    while True:
        given, settings = pipe.recv()
        x, classes = given.load()
        try:
            if (kind := (x.dtype, name == OURS and given)) not in warm:  # Imports and compiled code.
                some = x[:: 1 + len(x) // (6000 if name == OURS else 1500)].copy()
                contend(some, settings | _sizes_for(settings, len(some)), 0)
                warm.add(kind)
            pipe.send("started")
            forget_high_water()
            before, times, scores = high_water(), [], []
            for seed in range(_MOST_SEEDS):
                with event.install_recorder("numba:compile") as compiled:
                    seconds, (labels, model) = best_time(partial(contend, x, settings, seed), 1)
                if seed == 0:
                    peak = high_water() - before
                    pipe.send("ended")
                if compiled.buffer:  # The warm-up was too small to reach some kernel.
                    seconds = best_time(partial(contend, x, settings, seed), 1)[0]
                times.append(seconds)
                scores.append(contest.quality.measure(x, classes, np.asarray(labels), model))
                if sum(times) > _SECONDS_FOR_SEEDS:
                    break
            quality = None if None in scores else float(np.mean(scores))
            pipe.send({"seconds": float(np.median(times)), "peak": peak, "quality": quality})
        except Exception as error:
            pipe.send({"failure": "out of memory" if isinstance(error, MemoryError) else f"refused: {error}"[:70]})
        x = classes = labels = model = None


def _sizes_for(settings, n_rows):
    """The sizes of clusters for a warm-up on a few rows."""
    sizes = {"min_cluster_size": 10, "min_size": n_rows // (2 * settings.get("n_clusters", 1)), "max_size": n_rows}
    return {name: size for name, size in sizes.items() if name in settings}
