"""Digests by which inputs and labelers are known again, in this process or in a later one."""

import hashlib
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

STANDARD_LIBRARY = sysconfig.get_path("stdlib"), "<frozen "


def key_of(*parts: Any) -> bytes:
    """Of texts and of buffers."""
    buffers = (p.encode(errors="surrogatepass") if isinstance(p, str) else p for p in parts)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in buffers)).digest()


def digest(value: Any) -> bytes:
    """Of all that can be reached from a value: data, the user's code, and the files they name.

    Nothing is passed over for its kind. What cannot be pickled raises an error.
    """
    hasher = hashlib.sha256()
    _Describer(SimpleNamespace(write=hasher.update), protocol=4).dump(value)
    return hasher.digest()


class _Describer(pickle.Pickler):
    """Its pickles are hashed and never loaded.

    Plain pickles name a function without its code. cloudpickle's do so outside ``__main__``, and
    differ from one process to the next.
    """

    def persistent_id(self, value: Any) -> Any:
        """What stands for a value whose pickle is not the same each time, or leaves out a file."""
        if isinstance(value, str | os.PathLike):
            return key_of(os.fspath(value), _file_digest(value))
        if type(value) in (set, frozenset):
            return sorted(map(digest, value))
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = (value.dequantize() if value.is_quantized else value).detach().cpu()
            content = tensor.contiguous().flatten().view(torch.uint8).numpy()
            return key_of(f"{value.dtype} {value.shape}", content)
        return None

    def reducer_override(self, value: Any) -> Any:
        # As an object's state, the parts may refer back to the object.
        return NotImplemented if (parts := _parts(value)) is None else (list, (), parts)


def _file_digest(path: Any) -> bytes:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long text.
        return b""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _parts(value: Any) -> list[Any] | None:
    """What code consists of, without its file and its line numbers. None for data."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        if _is_in_a_library(value.__code__.co_filename):
            return [value.__module__, value.__qualname__, value.__code__, cells]
        used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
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


def _names(code: CodeType) -> Iterator[str]:
    """With those in its comprehensions and inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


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
    """Without Python's own records, such as ``__file__``."""
    return {
        name: member
        for name, member in vars(namespace).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
