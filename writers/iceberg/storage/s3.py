"""Arrow's S3 file system, from Iceberg's `s3.*` properties."""

from collections.abc import Mapping

import pyarrow as pa
from pyarrow import fs

from oplog.environment import environment
from writers.iceberg.settings import VIRTUAL_ADDRESSING

_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 60
# With no region at all, the AWS library asks the network for one.
_FALLBACK_REGION = "us-east-1"
# With this, a small file is one request and not three. Older versions of Arrow lack the option.
_DELAYED_OPEN = {"allow_delayed_open": True} if int(pa.__version__.partition(".")[0]) >= 21 else {}


def filesystem(properties: Mapping[str, str]) -> fs.FileSystem:
    """Without keys, it uses the machine's chain of credentials."""
    is_path_style = properties.get("s3.path-style-access", "").lower() == "true"
    is_virtual = properties.get(VIRTUAL_ADDRESSING, str(not is_path_style)).lower() == "true"
    scheme, _, endpoint = properties.get("s3.endpoint", "").rstrip("/").rpartition("://")
    with environment(_profile_variables(properties.get("s3.profile-name"))):
        return fs.S3FileSystem(
            access_key=properties.get("s3.access-key-id"),
            secret_key=properties.get("s3.secret-access-key"),
            session_token=properties.get("s3.session-token"),
            region=properties.get("s3.region") or properties.get("client.region") or _FALLBACK_REGION,
            scheme=scheme.lower() or "https",
            endpoint_override=endpoint or None,
            force_virtual_addressing=is_virtual,
            background_writes=False,  # They would queue a whole upload in memory.
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_SILENCE_SECONDS,
            **_DELAYED_OPEN,
        )


def _profile_variables(name: str | None) -> dict[str, str]:
    """Arrow has no option for it. The AWS library reads these variables as a file system is made."""
    return dict.fromkeys(("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), name) if name else {}
