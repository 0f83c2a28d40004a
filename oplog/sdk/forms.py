"""Setup forms. A sync does not use them, but a connector that builds one must still load."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar


@dataclass
class _Field:
    name: str
    label: str
    _: KW_ONLY
    description: str | None = None
    required: bool = False


@dataclass
class TextField(_Field):
    plain_text: ClassVar[int] = 0
    password: ClassVar[int] = 1

    field_type: int = plain_text
    placeholder: str | None = field(default=None, kw_only=True)


@dataclass
class DropdownFieldParam:
    value: object
    label: str | None = None
    description: str | None = None


@dataclass(kw_only=True)
class DropdownField(_Field):
    fields: list[DropdownFieldParam]
    placeholder: str | None = None


class ToggleField(_Field):
    pass


@dataclass
class Test:
    """A setup test's result. Connectors call `success` and `failure` on the class or on an instance."""

    __test__: ClassVar[bool] = False  # Not one for pytest to collect.

    failure_message: str | None = None

    @classmethod
    def success(cls) -> "Test":
        return cls()

    @classmethod
    def failure(cls, message: str) -> "Test":
        return cls(message)


class ConfigurationForm:
    def __init__(self) -> None:
        self.fields: list[_Field] = []
        self.tests: list[tuple[str, Callable[..., Any]]] = []

    def add_field(self, field: _Field) -> "ConfigurationForm":
        self.fields.append(field)
        return self

    def add_test(self, *, label: str, func: Callable[..., Any]) -> "ConfigurationForm":
        self.tests.append((label, func))
        return self
