"""Opening pickles and skops files from before 0.4, which name modules that have since moved.

Everything that they name now has a public module, so a later move adds nothing here.
"""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

HOMES = {
    "skanycbm._dictionary": ["skanycbm.results"],
    "skanycbm._display": ["skanycbm.results"],
    "skanycbm._estimators": ["skanycbm"],
    "skanycbm._explaining": ["skanycbm", "skanycbm.results"],
    "skanycbm._hooks": ["skanycbm"],
    "skanycbm._io": ["skanycbm"],
    "skanycbm._labelling": ["skanycbm"],
    "skanycbm._nets": ["skanycbm.results"],
    "skanycbm._studies": ["skanycbm", "skanycbm.results"],
}
"""For each former folder, the public modules that have what was stored of it."""


class FormerModules(MetaPathFinder, Loader):
    """Gives an empty stand-in for a former module, which looks names up in their new homes."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _folder_of(name) in HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> Any:
            for home in HOMES[_folder_of(module.__name__)]:
                if not name.startswith("_") and hasattr(sys.modules[home], name):
                    return getattr(sys.modules[home], name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = look_up


def _folder_of(module_name: str) -> str:
    return ".".join(module_name.split(".")[:2])


def install() -> None:
    sys.meta_path.append(FormerModules())
