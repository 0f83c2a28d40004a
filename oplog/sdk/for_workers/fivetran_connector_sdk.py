"""What a connector's worker finds under this name. It puts our SDK module in its own place."""

from oplog.recording.offline import keep_worker_offline
from oplog.sdk.module import supply_sdk

supply_sdk()
keep_worker_offline()
