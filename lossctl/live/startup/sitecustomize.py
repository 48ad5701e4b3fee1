"""Python runs this at start-up, from PYTHONPATH. It installs the probe if and when the process imports torch."""

from __future__ import annotations

import os
import sys
from importlib import import_module, util
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class _AfterTorch:
    """A finder that leaves the finding to the others."""

    _finding = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_install(module: object) -> None:
                execute(module)
                sys.meta_path.remove(self)
                _install()

            spec.loader.exec_module = execute_and_install
        return spec


def _install() -> None:
    try:
        spec: Any = util.spec_from_file_location("_lossctl_probe", os.path.join(_HERE, "..", "probe", "__init__.py"))
        sys.modules[spec.name] = util.module_from_spec(spec)
        import_module("_lossctl_probe.hooks").install_for_run(
            os.environ["LOSSCTL_FOLDER"], os.environ["LOSSCTL_BATCHES"]
        )
    except Exception as error:
        print(f"lossctl cannot watch this process: {error!r}", file=sys.stderr)


def _run_the_hidden_one() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        if util.find_spec("sitecustomize"):
            import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


sys.meta_path.insert(0, _AfterTorch())
_run_the_hidden_one()
