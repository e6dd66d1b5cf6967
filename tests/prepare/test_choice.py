"""Columns are judged by their values first, and only a column in use can stop a run."""

import numpy as np
import pandas as pd
import pytest

import bigclust as bc

GENERATOR = np.random.default_rng(0)
UNIFORM, SKEWED = GENERATOR.integers(5, 300, 4000), GENERATOR.lognormal(4, 0.8, 4000).astype(int)
IRREGULAR = GENERATOR.choice(300, 4000, p=GENERATOR.dirichlet(np.full(300, 0.5)))


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        *(
            (name, UNIFORM, True)
            for name in ("NO2", "NO_2", "NO", "revenue_per_user", "secondsPerSession", "lines_of_code")
        ),
        *((name, UNIFORM, True) for name in ("days_since_last_order", "avg_order", "atomic_number", "clicks_per_id")),
        *((name, SKEWED, True) for name in ("order", "session", "largest_transaction")),
        *((name, UNIFORM, False) for name in ("customer", "account_no", "zip_code", "user_id2")),
        *((name, IRREGULAR, False) for name in ("flight", "origin_station", "room_number")),
        ("parent_account", 10**6 + 997 * UNIFORM, False),
        ("distance", IRREGULAR, True),
    ],
)
def test_measurements_and_codes(name, values, is_used):
    preparation = bc.Prepare().fit(pd.DataFrame({name: values, "size": GENERATOR.random(4000)}))
    assert (name in preparation.treatments_) == is_used


def test_a_partition_column_that_the_files_also_hold_is_left_out(tmp_path):
    table = pd.DataFrame({"month": [1, 1, 2, 2], "size": [1.0, 2, 3, 4]})
    pytest.importorskip("polars").from_pandas(table).write_parquet(tmp_path, partition_by="month")
    assert bc.Prepare().fit(tmp_path).left_out_ == {"month": "is a partition column"}


def test_a_fault_in_a_column_that_is_left_out_stops_nothing(cli, tmp_path):
    days = np.repeat(pd.date_range("2020-01-01", periods=10).strftime("%d/%m/%Y"), 20)
    invoices = [*map(str, range(5000, 5199)), "C5199"]
    table = pd.DataFrame({"logged": days, "invoice_no": invoices, "size": GENERATOR.random(200)})
    table.to_csv(tmp_path / "1.csv", index=False)
    table.assign(remark=[f"note {number}" for number in range(200)]).to_csv(tmp_path / "0.csv", index=False)
    assert cli("inspect", tmp_path)[0] == 0
    assert list(bc.Prepare().fit(tmp_path).treatments_) == ["size"]
    assert "day_first" in cli("inspect", tmp_path, "--columns", "logged")[1]


def test_a_stray_word_among_counts_is_named(tmp_path):
    pd.DataFrame({"clicks": [*UNIFORM, "lots"], "size": 1.5}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(bc.InputError, match=r"'lots' at .*a\.csv, row 4000"):
        bc.Prepare().fit(tmp_path)


def test_the_index_of_a_shuffled_frame_is_left_out(tmp_path):
    pd.DataFrame({"size": UNIFORM}).sample(300, random_state=0).to_csv(tmp_path / "a.csv")
    assert list(bc.Prepare().fit(tmp_path).treatments_) == ["size"]


def test_lists_of_items_are_left_out_and_pandas_categories_stay_categories(tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"size": generator.normal(size=60), "shop": pd.Categorical([10, 20, 70] * 20)})
    table.assign(basket=[list(range(n % 4)) for n in range(60)]).to_parquet(tmp_path / "a.parquet")
    preparation = bc.Prepare().fit(bc.read(tmp_path / "a.parquet", filters=[("shop", "<", 50)]))
    assert list(preparation.get_feature_names_out()) == ["size", "shop=10", "shop=20"]
    assert list(preparation.left_out_) == ["basket"]
