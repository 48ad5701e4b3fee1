"""Python runs this at start-up, because `lossctl run` puts its folder on PYTHONPATH. It installs the probe."""

import os
import sys
from importlib import import_module, util

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install_the_probe() -> None:
    """Loads the probe under a name of its own, since the script's Python need not have lossctl."""
    spec = util.spec_from_file_location("_lossctl_probe", os.path.join(_HERE, "..", "probe", "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = util.module_from_spec(spec)
    settings = (os.environ[name] for name in ("LOSSCTL_FOLDER", "LOSSCTL_BATCHES", "LOSSCTL_BACKUPS"))
    import_module("_lossctl_probe.install").install(*settings)


def _run_the_users_sitecustomize() -> None:
    """Imports the sitecustomize that this one hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this_module = sys.modules.pop("sitecustomize")
    try:
        if util.find_spec("sitecustomize"):
            import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


try:
    _install_the_probe()
except Exception as error:
    print(f"lossctl cannot watch this process: {error!r}", file=sys.stderr)
_run_the_users_sitecustomize()
