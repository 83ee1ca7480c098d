"""The worker's side: keeps its copies of a user's modules in step with a driver's survey."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
import time
import weakref
from types import ModuleType

import psutil

from hama_ops.engines.shipping import settings
from hama_ops.engines.shipping.sources import digest_of, file_of, users_module
from hama_ops.engines.shipping.survey import Survey
from hama_ops.errors import InputError

_lock = threading.RLock()
_since = psutil.Process().create_time()  # all of the user's modules were imported after this
_digests: dict[str, str] = {}  # of the modules that a job has asked for
_absent: dict[str, float] = {}  # when each was last seen not to be imported
_reloads: dict[str, int] = {}  # of each driver, as last heard
_in_use: weakref.WeakSet[Survey] = weakref.WeakSet()


def refresh(survey: Survey) -> None:
    """Forget what is out of date, so that the next import gives the driver's version."""
    with _lock:
        first = [folder for folder in survey.folders if os.path.isdir(folder)]
        sys.path[:] = [*first, *(folder for folder in sys.path if folder not in first)]
        if _ran_again(survey) or any(_differs(*source) for source in survey.sources.items()):
            _forget()
        _reloads[survey.driver] = max(survey.reloads, _reloads.get(survey.driver, 0))
        _absent.update(dict.fromkeys(survey.sources.keys() - sys.modules.keys(), time.time()))
        _in_use.add(survey)


def modules_of(survey: Survey) -> dict[str, ModuleType]:
    with _lock:
        refresh(survey)
        modules = {name: importlib.import_module(name) for name in survey.sources}
        for name, digest in survey.sources.items():
            if name not in _digests:
                _digests[name] = digest_of(modules[name])
            if digest and _digests[name] not in (digest, ""):
                raise InputError(
                    f"{file_of(modules[name])} is not the version of {name} that the job was "
                    "started with: reload the module and run the job again, or give the workers "
                    "the same file"
                )
        return modules


def settle(survey: Survey, modules: dict[str, ModuleType]) -> None:
    with _lock:
        for (home, path), data in survey.settings.items():
            settings.put(modules[home], path, data)


def _ran_again(survey: Survey) -> bool:
    """Whether the driver ran its modules after we did. What they read may have changed."""
    if survey.driver in _reloads:
        return survey.reloads > _reloads[survey.driver]
    if _in_use:
        gc.collect()
    # A job under way could no longer tell its own classes from the new ones.
    return bool(_reloads) and not _in_use


def _differs(name: str, digest: str) -> bool:
    if not (digest and (module := sys.modules.get(name)) and (file := file_of(module))):
        return False
    if name in _digests:
        return _digests[name] != digest
    return digest_of(module) != digest or file.stat().st_ctime > _absent.get(name, _since)


def _forget() -> None:
    """All of the user's modules, since one may hold names that it imported from another."""
    global _since
    _since = time.time()
    _digests.clear()
    _absent.clear()
    # Chosen first: a package without `__init__.py` asks its parent where it is.
    own = {name: module for name in list(sys.modules) if (module := users_module(name))}
    for name, module in own.items():
        if file_of(module) or hasattr(module, "__path__"):
            del sys.modules[name]
    importlib.invalidate_caches()
