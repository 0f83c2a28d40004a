"""Numbers, times and long text as people read them."""

from datetime import datetime


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def checkpoint_range(first: int, last: int) -> str:
    return f"checkpoint {last}" if first == last else f"checkpoints {first} to {last}"


def size_text(size_bytes: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size_bytes < 1024:
            return f"{size_bytes:.0f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} GB"


def time_text(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %z}"


def shortened(text: str, characters_max: int = 160) -> str:
    return text if len(text) <= characters_max else text[: characters_max - 3] + "..."
