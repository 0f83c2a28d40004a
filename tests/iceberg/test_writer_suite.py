"""What every writer promises, on Iceberg's Java code: bare, and behind each imitation of a catalog."""

from contextlib import closing

import pytest

from tests import test_writers
from tests.iceberg.profiles import PROFILES
from tests.iceberg.support import rest

pytestmark = pytest.mark.slow
globals().update(
    {name: test for name, test in vars(test_writers).items() if name.startswith("test_") and "duckdb" not in name}
)
opened = test_writers.opened


@pytest.fixture(params=["java", *PROFILES])
def destination(request, java_settings):
    if request.param == "java":
        yield rest(java_settings)
        return
    with closing(PROFILES[request.param](java_settings)) as proxy:
        yield rest(java_settings, uri=proxy.catalog.uri)
