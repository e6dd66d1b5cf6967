import bigclust as bc
from tests.contract.members import Member

GIVEN_WEIGHT = {"test_the_unit_of_the_weights_changes_nothing": "a given size is a total weight"}

MEMBERS = [
    Member(
        "dbscan",
        make=lambda: bc.DBSCAN(2.5),
        flags=["--method", "dbscan", "--set", "model.eps=2.5"],
        exceptions={"test_a_change_of_unit_changes_nothing": "eps is a length", **GIVEN_WEIGHT},
    ),
    Member(
        "hdbscan",
        make=lambda: bc.HDBSCAN(30, summary_size=256),
        flags=["--method", "hdbscan", "--set", "model.min_cluster_size=30", "--set", "model.summary_size=256"],
        exceptions=GIVEN_WEIGHT,
    ),
    Member(
        "hdbscan-rows",
        make=lambda: bc.HDBSCAN(30, summary_size=2, use_summary=False),
        flags=[
            "--method=hdbscan",
            *(f"--set=model.{each}" for each in ("min_cluster_size=30", "summary_size=2", "use_summary=false")),
        ],
        exceptions=GIVEN_WEIGHT,
    ),
]
