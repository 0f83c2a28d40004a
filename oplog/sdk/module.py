"""Supplies `fivetran_connector_sdk` to this process. Nothing of that name is installed, so the real one can be."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from oplog.recording.actions import action
from oplog.sdk import forms
from oplog.sdk.connector import Connector
from oplog.sdk.logger import Logging
from oplog.sdk.operations import Operations
from oplog.sink.upload import ByteStream, FileUpload

NAME = "fivetran_connector_sdk"
_API_VERSION = "3.0.0"
_SUBMODULES: dict[str, list[type]] = {
    "operations": [Operations],
    "logger": [Logging],
    "file_upload": [FileUpload, ByteStream],
    "configuration_form": [forms.ConfigurationForm],
    "test": [forms.Test],
    "form_field": [forms.TextField, forms.DropdownField, forms.DropdownFieldParam, forms.ToggleField],
}


def sdk_modules() -> dict[str, ModuleType]:
    """By their names in `sys.modules`."""
    exported = [Connector, *(cls for name, classes in _SUBMODULES.items() if name != "form_field" for cls in classes)]
    submodules = {name: _module(f"{NAME}.{name}", classes) for name, classes in _SUBMODULES.items()}
    package = _module(NAME, exported)
    everything = [*(cls.__name__ for cls in exported), "form_field", "action"]
    vars(package).update(submodules, action=action, __path__=[], __version__=_API_VERSION, __all__=everything)
    return {module.__name__: module for module in (package, *submodules.values())}


def supply_sdk() -> None:
    if getattr(sys.modules.get(NAME), "Connector", None) is not Connector:
        sys.modules.update(sdk_modules())


def _module(name: str, classes: list[type]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update({cls.__name__: cls for cls in classes}, __spec__=ModuleSpec(name, None))
    return module
