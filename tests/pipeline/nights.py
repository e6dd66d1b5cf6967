"""Plays random nights on a lake against an oracle. `python -m tests.pipeline.nights 200` plays that many lakes."""

import contextlib
import io
import sys
import tempfile
from itertools import count
from pathlib import Path
from unittest import mock

import deltalake
import numpy as np
import pandas as pd

import bigclust as bc
from bigclust.cli import main
from bigclust.pipeline.labelling import Labeller
from bigclust.store.publisher import Publisher
from tests.support import read_labels, read_record, without_verdicts

CENTRES = np.array([[0, 0, 0], [8, 0, 3], [0, 8, 6]])
KILL_POINTS = [(Labeller, "tallies"), *((Publisher, name) for name in ("publish", "_remove", "_bring", "_prune"))]


class PlainLake:
    """Parquet files in `day=N` folders."""

    def __init__(self, path, generator):
        self.path, self.generator, self.names = path, generator, count()

    def files(self):
        return sorted(self.path.rglob("*.parquet"))

    def rows(self):
        return pd.read_parquet(self.path)

    def append(self, day, rows):
        (folder := self.path / f"day={day}").mkdir(parents=True, exist_ok=True)
        rows.to_parquet(folder / f"part-{next(self.names)}.parquet", index=False)

    def rewrite(self, keys, change):
        for file in self.files():
            if (is_chosen := (rows := pd.read_parquet(file)).key.isin(keys)).any():
                change(rows, is_chosen).to_parquet(file, index=False)

    def correct(self, keys):
        self.rewrite(keys, lambda rows, is_chosen: rows.assign(a=rows.a + 0.01 * is_chosen))

    def delete(self, keys):
        self.rewrite(keys, lambda rows, is_chosen: rows[~is_chosen])

    def expire(self, day):
        for file in (self.path / f"day={day}").glob("*.parquet"):
            file.unlink()

    def compact(self):
        for folder in self.path.iterdir():
            if files := sorted(folder.glob("*.parquet"), key=lambda file: int(file.stem[5:])):
                self.append(folder.name[4:], pd.concat(map(pd.read_parquet, files)))
                for file in files:
                    file.unlink()


class DeltaLake:
    def __init__(self, path, generator):
        self.path, self.generator = path, generator

    def table(self):
        return deltalake.DeltaTable(self.path)

    def rows(self):
        return self.table().to_pyarrow_dataset().to_table().to_pandas()

    def append(self, day, rows):
        if self.path.exists() and self.generator.random() < 0.3:
            merge = self.table().merge(rows.assign(day=day), "t.key = s.key", source_alias="s", target_alias="t")
            merge.when_not_matched_insert_all().execute()
        else:
            deltalake.write_deltalake(self.path, rows.assign(day=day), mode="append", partition_by=["day"])

    def correct(self, keys):
        self.table().update({"a": "a + 0.01"}, predicate=f"key in ({', '.join(map(str, keys))})")

    def delete(self, keys):
        self.table().delete(f"key in ({', '.join(map(str, keys))})")

    def expire(self, day):
        self.table().delete(f"day = {day}")

    def compact(self):
        optimize = self.table().optimize
        optimize.z_order(["b"]) if self.generator.random() < 0.3 else optimize.compact()
        self.table().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)


class Killed(BaseException):
    pass


class Nights:
    def __init__(self, kind, folder, seed):
        self.generator = np.random.default_rng(seed)
        self.folder, self.lake, self.log = folder, kind(folder / "lake", self.generator), []
        self.n_appended, self.day, self.model_changed = 0, 0, False

    def cli(self, *arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(printed := io.StringIO()):
            code = main([*map(str, arguments), "--no-report"])
        assert code in (0, 3), (self.log, printed.getvalue())
        return code

    def run(self, *arguments):
        """Runs a command, perhaps after a first attempt that is killed and clears nothing away."""
        if self.generator.random() < 0.3:
            owner, name = KILL_POINTS[self.generator.integers(len(KILL_POINTS))]
            proper, calls = getattr(owner, name), iter(range(self.generator.integers(3)))

            def die_in_the_end(*given):
                if next(calls, None) is None:
                    raise Killed
                return proper(*given)

            self.log.append(f"kill {arguments[0]} at {name}")
            patches = mock.patch.object(owner, name, die_in_the_end), mock.patch.object(Publisher, "clean_up")
            with patches[0], patches[1], contextlib.suppress(Killed):
                self.cli(*arguments)
        return self.cli(*arguments)

    def append(self, n_rows, shift=0):
        x = CENTRES[self.generator.integers(3, size=n_rows)] + self.generator.normal(size=(n_rows, 3))
        rows = pd.DataFrame(x + np.array([0, 0, shift]), columns=list("abc"))
        self.day += int(self.generator.random() < 0.6 or shift > 0)
        self.lake.append(self.day, rows.assign(key=range(self.n_appended, self.n_appended + n_rows)))
        self.n_appended += n_rows

    def change_the_lake(self):
        """Returns whether drift was planted. Rows change only after a night has seen them."""
        seen, is_planted = self.lake.rows(), False
        days = sorted(seen.day.astype(int).unique())
        keys = self.generator.permutation(seen.key.to_numpy())
        events = [
            name
            for name in ("expire", "correct", "delete", "append", "drift", "compact")
            if self.generator.random() < 0.4
        ]
        self.log.append(events)
        if "expire" in events and len(days) > 2:
            self.lake.expire(self.generator.choice(days))
        if "correct" in events:
            self.lake.correct(keys[:3])
        if "delete" in events:
            self.lake.delete(keys[3:8])
        if "append" in events:
            self.append(int(self.generator.choice([200, 400])))
        if is_planted := "drift" in events:
            self.append(150, shift=6)
        if "compact" in events:
            self.lake.compact()
        return is_planted

    def play(self, n_nights):
        lake, model, labels, stream = (self.folder / name for name in ("lake", "model", "labels", "stream"))
        self.append(600), self.append(400)
        self.cli("fit", lake, "-k", 3, "--columns", "a,b,c", "--id", "key", "--out", model)
        predict = "predict", model, lake, "--max-drift", 0.25, "--out", labels
        learn = "fit", lake, "-k", 3, "--method", "streaming", "--columns", "a,b,c", "--out", stream
        assert self.cli(*predict) == self.cli(*learn) == 0
        code, is_clean = 0, True
        for _ in range(n_nights):
            is_planted, before = self.change_the_lake(), read_record(labels)["history"]
            last_code, code = code, self.run(*predict)
            if read_record(labels)["history"] == before:
                assert code == last_code, self.log
            elif is_planted or is_clean:  # Corrections to drifted rows, or a model refitted on them, may well alarm.
                assert code == (3 if is_planted else 0), (self.log, read_record(labels).get("drift"))
            is_clean &= not is_planted
            self.run(*learn)
            assert bc.load(stream).n_samples_seen_ == self.n_appended, self.log
            if self.generator.random() < 0.2 and is_clean:
                self.log.append("refit")
                self.run("fit", lake, "--warm-start", model, "--out", model, "--overwrite")
                code = self.run(*predict, "--overwrite")
            rows = self.lake.rows().sort_values("key")
            found = read_labels(labels).sort_values("key")
            assert found.key.tolist() == rows.key.tolist(), self.log
            assert found.cluster.tolist() == bc.load(model).predict(rows).tolist(), self.log
            assert len(read_labels(stream)) == len(rows), self.log


def play(seed, folder, n_nights=5):
    with without_verdicts():
        Nights((PlainLake, DeltaLake)[seed % 2], Path(folder), seed).play(n_nights)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as folder:
            try:
                play(seed, folder)
            except AssertionError as error:
                print(f"Lake {seed} went wrong: {error}")
    print("Done.")
