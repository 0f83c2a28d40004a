"""Test a connector with pytest. The fixtures are in `plugin`, which pytest loads by itself."""


def supply_sdk() -> None:
    """Call this in `conftest.py` if tests import the connector at their top, before any fixture has run."""
    from oplog.sdk import module

    module.supply_sdk()
