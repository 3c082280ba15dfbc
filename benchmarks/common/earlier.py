"""An earlier release of the package, in a process of its own. It needs the git history.

A job for such a process imports the package inside its function, and uses public names only.
"""

import io
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from benchmarks.common.command import ROOT

RELEASE = "0d37ad7"
"""The commit of the last release."""


def _use_package_in(folder):
    # A new process first imports the script that started it, and that may import the checkout.
    for name in [name for name in sys.modules if name.partition(".")[0] == "skanycbm"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    warnings.simplefilter("ignore")


def process_for(folder):
    """A process that takes the package from this folder."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _use_package_in, (folder,))


@contextmanager
def folder_at(commit=RELEASE):
    """A folder that holds the package as it was."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "skanycbm"])
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as package:
            package.extractall(folder, filter="data")
        yield folder


@contextmanager
def process_at(commit=RELEASE):
    with folder_at(commit) as folder, process_for(folder) as process:
        yield process
