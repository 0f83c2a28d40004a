"""Everything has a bound. Past one of these, the call is refused."""

ROW_BYTES_MAX = 128 << 20
FRAME_BYTES_MAX = 256 << 20
COLUMNS_MAX = 10_000
JSON_DEPTH_MAX = 200
STATE_BYTES_MAX = 10 << 20
