import bigclust as bc
from tests.contract.members import Member

MEMBERS = [
    Member(
        "leiden",
        make=lambda: bc.Leiden(0.05),
        flags=["--method", "leiden", "--set", "model.resolution=0.05"],
        exceptions={"test_memory_does_not_grow_with_the_rows": "the driver holds the graph"},
    )
]
