"""What a result says of how rows moved from an earlier model's clusters to its own."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from bigclust.core.errors import listing
from bigclust.fit.id_matching import RowMoves
from bigclust.report.formatting import percent

MOVES_FILE = "moves.csv"
# These limits on what run.json and the report hold were simply chosen. The file has every move.
_MIN_SHARE, _MAX_MOVES = 0.01, 300


def moves_csv(moves: RowMoves) -> bytes:
    columns, text = moves.columns(), io.StringIO()
    columns["share_of_old"] = columns["share_of_old"].round(6)
    csv.writer(text).writerows([list(columns), *zip(*(values.tolist() for values in columns.values()), strict=True)])
    return text.getvalue().encode()


def moves_record(moves: RowMoves) -> dict[str, Any]:
    """Return `matched_ids` of run.json."""
    columns, old, new = moves.columns(), moves.old[moves.old >= 0], moves.new[moves.new >= 0]
    notable = np.flatnonzero(columns["share_of_old"] >= _MIN_SHARE)
    shown = np.sort(notable[np.argsort(-columns["n_rows"][notable], kind="stable")[:_MAX_MOVES]])
    return {
        "share_kept": float(moves.n_rows[moves.old == moves.new].sum() / moves.n_rows.sum()),
        "new": np.setdiff1d(new, old).tolist(),
        "retired": np.setdiff1d(old, new).tolist(),
        "largest_moves": [{name: values[move].item() for name, values in columns.items()} for move in shown],
    }


def moves_note(record: Mapping[str, Any]) -> str:
    changes = "".join(f" {how.title()} ids: {listing(record[how])}." for how in ("new", "retired") if record[how])
    return f"Of the rows, {percent(record['share_kept'])} keep the cluster id that the earlier model gives.{changes}"
