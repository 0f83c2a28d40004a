"""Three of our packages have names that a project may use too. Each side must get its own."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

SHARED_NAMES = ("state", "replay", "writers")
OUR_ROOT = Path(__file__).resolve().parents[2]

# What each folder's own packages of those names have imported, while they are out of `sys.modules`.
_modules_by_folder: dict[Path, dict[str, ModuleType]] = defaultdict(dict)


class _Finder:
    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder = folder
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [str(self._folder)]) if name in self._names else None
        if spec and spec.origin is None:  # A folder with no __init__.py would look along the whole path again.
            spec.submodule_search_locations = [str(self._folder / name)]
        return spec


@contextmanager
def our_packages() -> Iterator[None]:
    """Inside, those names are ours, whatever the program has imported or has on its path."""
    with _imported_from(OUR_ROOT, [name for name in SHARED_NAMES if not _is_ours(name)]):
        yield


@contextmanager
def project_packages(folder: Path) -> Iterator[None]:
    """Inside, the project is on the path, and those names are its own if it has them."""
    names = [name for name in SHARED_NAMES if PathFinder.find_spec(name, [str(folder)]) and not _is_from(name, folder)]
    sys.path.insert(0, str(folder))
    try:
        with _imported_from(folder, names):
            yield
    finally:
        if str(folder) in sys.path:
            sys.path.remove(str(folder))


@contextmanager
def _imported_from(folder: Path, names: Sequence[str]) -> Iterator[None]:
    modules = _modules_by_folder[folder]
    finder, displaced = _Finder(folder, names), _take_out(names)
    sys.modules.update({name: module for name, module in modules.items() if name.partition(".")[0] in names})
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        modules.update(_take_out(names))
        sys.modules.update(displaced)


def _take_out(names: Sequence[str]) -> dict[str, ModuleType]:
    taken = [name for name in list(sys.modules) if name.partition(".")[0] in names] if names else []
    return {name: sys.modules.pop(name) for name in taken}


def _is_ours(name: str) -> bool:
    """Once a name has been kept apart it stays so, or our modules would be loaded twice."""
    if name in sys.modules:
        return _is_from(name, OUR_ROOT)
    spec = PathFinder.find_spec(name)
    return name not in _modules_by_folder[OUR_ROOT] and spec is not None and _holds(OUR_ROOT, name, spec)


def _is_from(name: str, folder: Path) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and _holds(folder, name, spec)


def _holds(folder: Path, name: str, spec: ModuleSpec) -> bool:
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).resolve().with_suffix("") == folder / name for place in places)
