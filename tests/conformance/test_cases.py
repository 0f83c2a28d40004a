import pytest

from tests.conformance.cases import CASES
from tests.conformance.harness import check


@pytest.mark.parametrize("iceberg", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["duckdb", "iceberg"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, iceberg, tmp_path):
    assert check(case, tmp_path, iceberg) == []
