"""PyTorch's losses, computed in float64, with the mistakes caught that PyTorch accepts in silence."""

TYPE_CHECKING = False  # spares importing typing
if TYPE_CHECKING:
    from lossctl.api import check, compute
    from lossctl.core.diagnostics import Diagnostic, Fix, LossError, LossWarning
    from lossctl.core.result import Result

__all__ = ["Diagnostic", "Fix", "LossError", "LossWarning", "Result", "check", "compute"]


def __getattr__(name: str) -> object:
    """Loads on first use, so that `import lossctl` is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'lossctl' has no attribute {name!r}")
    from importlib import import_module

    module = "api" if name.islower() else "core.result" if name == "Result" else "core.diagnostics"
    return getattr(import_module(f"lossctl.{module}"), name)
