"""Digests by which inputs and labelers are known again, in this process or in a later one."""

import dis
import hashlib
import os
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

from skanycbm._blackbox.running.keys import key_of

STANDARD_LIBRARY = sysconfig.get_path("stdlib"), "<frozen "


def function_digest(function: Any) -> str:
    """With the environment variables that it names, and the files whose paths it may build."""
    texts: set[str] = set()
    code = digest(function, texts)
    # A shell puts the last command in "_", which is also the name of many a variable.
    variables = {name: os.environ[name] for name in sorted(texts & set(os.environ) - {"_"})}
    places = [Path(text) for text in texts if os.path.exists(text)]  # noqa: PTH110
    folders = {place if place.is_dir() else place.parent for place in places}
    names = [text.lstrip("/") for text in texts if re.fullmatch(r"[\w/ -]+\.\w+", text)]
    files = {file_digest(folder / name) for folder, name in product(folders, names)} - {""}
    return key_of([code, variables, sorted(files)])


def digest(value: Any, texts: set[str] | None = None) -> str:
    """Of all that can be reached from a value: data, the user's code, and the files they name.

    What cannot be pickled raises an error. The texts and paths that it meets are added to `texts`.
    """
    hasher = hashlib.sha256()
    describer = _Describer(SimpleNamespace(write=hasher.update), protocol=4)
    describer.texts = set() if texts is None else texts
    describer.dump(value)
    return hasher.hexdigest()


class _Describer(pickle.Pickler):
    """Its pickles are hashed and never loaded.

    Plain pickles name a function without its code. cloudpickle's do so outside ``__main__``, and
    differ from one process to the next.
    """

    texts: set[str]

    def persistent_id(self, value: Any) -> Any:
        """What stands for a value whose pickle is not the same each time, or leaves out a file."""
        if isinstance(value, str | os.PathLike):
            self.texts.add(os.fsdecode(value))
            return key_of([os.fsdecode(value), file_digest(value)])
        if type(value) in (set, frozenset):
            return key_of(sorted(digest(member, self.texts) for member in value))
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = (value.dequantize() if value.is_quantized else value).detach().cpu()
            content = tensor.contiguous().flatten().view(torch.uint8).numpy()
            return f"{value.dtype} {value.shape} {hashlib.sha256(content).hexdigest()}"
        return None

    def reducer_override(self, value: Any) -> Any:
        # As an object's state, the parts may refer back to the object.
        return NotImplemented if (parts := _parts(value)) is None else (list, (), parts)


def file_digest(path: Any) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long text.
        return ""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _parts(value: Any) -> list[Any] | None:
    """What code consists of, without its file and its line numbers. None for data."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        if _is_in_a_library(value.__code__.co_filename):
            return [value.__module__, value.__qualname__, value.__code__, cells]
        codes = list(_with_inner_code(value.__code__))
        names = {name: value.__globals__.get(name) for code in codes for name in code.co_names}
        used = [names, [module for code in codes for module in _imported(code)]]
        return [value.__code__, cells, used, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, ModuleType):
        return [value.__name__, None if _is_installed(value) else _members(value)]
    if isinstance(value, type) and not _is_installed(sys.modules.get(value.__module__)):
        return [value.__name__, value.__bases__, _members(value)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, MappingProxyType):
        return [dict(value)]
    if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
        return [value.__wrapped__]
    return None


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    """That of its comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _imported(code: CodeType) -> Iterator[ModuleType]:
    """The user's modules that code imports as it runs."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    for name in filter(None, names):
        spec = find_spec(name.partition(".")[0])
        if spec and spec.has_location and not _is_in_a_library(str(spec.origin)):
            yield import_module(name)


def _is_in_a_library(file: str) -> bool:
    """A library's global variables are not followed, and its classes are known by their names."""
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return is_package or file.startswith(STANDARD_LIBRARY)


def _is_installed(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or _is_in_a_library(file)


def _members(namespace: Any) -> dict[str, Any]:
    """Without Python's own records, such as ``__file__``. A docstring may be a prompt."""
    return {
        name: member
        for name, member in vars(namespace).items()
        if isinstance(member, FunctionType) or not re.match("__(?!doc__)|_abc_", name)
    }
