"""Three of our packages have names that a project may use too. Each side must get its own.

While one side's code runs, the other side's modules of a contested name wait outside `sys.modules`. A name that only
we have is left alone, so most programs never see a change.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

SHARED_NAMES = ("state", "replay", "writers")
OUR_ROOT = Path(__file__).resolve().parents[2]


class _Side:
    """Also the import finder for those names, while it is that side's turn."""

    def __init__(self, is_ours: bool) -> None:
        self.is_ours = is_ours
        self.modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in SHARED_NAMES:
            return None
        folders = [str(OUR_ROOT)] if self.is_ours else [e for e in sys.path if Path(e).resolve() != OUR_ROOT]
        spec = PathFinder.find_spec(name, folders)
        if spec and spec.origin is None:  # A folder with no __init__.py would look along the whole path again.
            spec.submodule_search_locations = [str(Path(f, name)) for f in folders if Path(f, name).is_dir()]
        return spec


_ours, _theirs = _Side(is_ours=True), _Side(is_ours=False)
_project_modules: dict[Path, set[str]] = {}


@contextmanager
def our_packages() -> Iterator[None]:
    """Inside, those names are ours, whatever the program has imported or has on its path."""
    yield from _turn_of(_ours, _contested())


@contextmanager
def their_packages(*, path_will_change: bool = False) -> Iterator[None]:
    """Inside, those names are the program's, if it has them."""
    yield from _turn_of(_theirs, SHARED_NAMES if path_will_change else _contested())


@contextmanager
def project_packages(folder: Path) -> Iterator[None]:
    """Inside, the project is first on the path, and no helper of an earlier project stands in for one of its own."""
    with first_on_the_path(folder), their_packages():
        for other in [other for other in _project_modules if other != folder]:
            for name in _project_modules.pop(other):
                sys.modules.pop(name, None)
        known = set(sys.modules)
        try:
            yield
        finally:
            own = (name for name in sys.modules.keys() - known if _lies_in(folder, name.partition(".")[0]))
            _project_modules.setdefault(folder, set()).update(own)


@contextmanager
def project_imported_afresh(folder: Path) -> Iterator[None]:
    """Inside, none of the project's modules is imported yet. Afterwards the earlier ones are back."""

    def swap(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        with first_on_the_path(folder), their_packages():
            packages = {path.stem for path in folder.iterdir() if _lies_in(folder, path.stem)}
            taken = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
            sys.modules.update(modules)
        return taken

    earlier = swap({})
    try:
        yield
    finally:
        swap(earlier)


@contextmanager
def first_on_the_path(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        if str(folder) in sys.path:
            sys.path.remove(str(folder))


def _contested() -> list[str]:
    def is_contested(name: str) -> bool:
        is_theirs_now = name in sys.modules and not _lies_in(OUR_ROOT, name)
        return is_theirs_now or name in _ours.modules or name in _theirs.modules or bool(_theirs.find_spec(name))

    return list(filter(is_contested, SHARED_NAMES))


def _turn_of(side: _Side, names: Sequence[str]) -> Iterator[None]:
    before = _put_away(names)
    _bring_in([(name, side) for name in names])
    sys.meta_path.insert(0, side)
    try:
        yield
    finally:
        sys.meta_path.remove(side)
        _put_away(names)
        _bring_in(before)


def _put_away(packages: Sequence[str]) -> list[tuple[str, _Side]]:
    """Returns whose each was."""
    owners = {name: _ours if _lies_in(OUR_ROOT, name) else _theirs for name in packages if name in sys.modules}
    for name in list(sys.modules) if owners else ():
        if side := owners.get(name.partition(".")[0]):
            # Ours may have been imported a second time, between turns. The first is the one in use.
            side.modules.setdefault(name, sys.modules.pop(name))
    return list(owners.items())


def _bring_in(owners: Sequence[tuple[str, _Side]]) -> None:
    for package, side in owners:
        for name in [name for name in side.modules if name.partition(".")[0] == package]:
            sys.modules[name] = side.modules.pop(name)


def _lies_in(folder: Path, name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin or name]) if spec else []
    return any(Path(place).resolve().with_suffix("") == folder / name for place in places)
