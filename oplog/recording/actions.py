"""`@action`, which marks a function that reads from the source. Every run imports this file, so it stays light."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol

Function = Callable[..., Any]


@dataclass(frozen=True)
class Call:
    """One call of an action."""

    name: str
    function: Function
    match: Function | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def make(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def arguments(self) -> dict[str, Any]:
        """By name and with defaults, so that `f(1)` and `f(page=1)` are the same call."""
        return dict(self._bound().arguments)

    def identity(self) -> Mapping[str, Any]:
        """What tells this call from the action's other calls."""
        if self.match is None:
            return self.arguments()
        bound = self._bound()
        try:
            by_name = inspect.signature(self.match).bind(**bound.arguments)
        except TypeError:
            by_name = bound
        chosen = self.match(*by_name.args, **by_name.kwargs)
        return chosen if isinstance(chosen, Mapping) else {"match": chosen}

    def _bound(self) -> inspect.BoundArguments:
        bound = inspect.signature(self.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound


class Handler(Protocol):
    def call(self, call: Call) -> Any: ...

    async def call_async(self, call: Call) -> Any: ...


_handler: Handler | None = None


@contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    global _handler
    previous, _handler = _handler, handler
    try:
        yield
    finally:
        _handler = previous


def action(name: str | Function | None = None, match: Function | None = None, **options: object) -> Any:
    """Outside a recording or a replay, the function is simply called.

    `match` takes the function's arguments, and returns a dict of those that identify the call. Other options are
    ignored, so that a connector written for a later SDK still starts.
    """
    if callable(name):
        return _marked(name, name.__qualname__, match)
    return lambda function: _marked(function, name or function.__qualname__, match)


def _marked(function: Function, name: str, match: Function | None) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_marked(function.__func__, name, match))

    @wraps(function)
    def marked(*args: Any, **kwargs: Any) -> Any:
        if _handler is None:
            return function(*args, **kwargs)
        return _handler.call(Call(name, function, match, args, kwargs))

    @wraps(function)
    async def marked_async(*args: Any, **kwargs: Any) -> Any:
        if _handler is None:
            return await function(*args, **kwargs)
        return await _handler.call_async(Call(name, function, match, args, kwargs))

    return marked_async if inspect.iscoroutinefunction(function) else marked
