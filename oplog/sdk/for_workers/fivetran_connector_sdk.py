"""What a connector's worker finds under this name. It puts our SDK module in its own place."""

from oplog.sdk.module import supply_sdk

supply_sdk()
