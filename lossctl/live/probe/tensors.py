"""Reads, samples and saves the script's tensors without disturbing it. The script need not have NumPy."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

torch: Any = import_module("torch")
Tensor = Any

COMPILED = "it is inside compiled code"
_CODES = {"float64": "f8", "float32": "f4", "float16": "f2", "bool": "b1", "uint8": "u1"}
_CODES.update({f"int{8 * size}": f"i{size}" for size in (1, 2, 4, 8)})
_NUMBERS = {*_CODES, "bfloat16"}
_LARGE_PRIME = 2_654_435_761


def tensors_in(values: Iterable[object]) -> list[Tensor]:
    """Returns the tensors among the values, and in any of them that is a list or a tuple."""
    tensors = []
    for value in values:
        items = value if isinstance(value, (list, tuple)) else [value]
        tensors += [item for item in items if isinstance(item, torch.Tensor)]
    return tensors


def obstacle_to_reading(tensors: list[Tensor]) -> str | None:
    """Says why these tensors cannot be read without a risk to the script, or returns None if they can."""
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            if obstacle := _obstacle_in(tensor):
                return obstacle
    return obstacle_in_context()


def obstacle_in_context() -> str | None:
    """Says why no tensor can be read at this point of the script, or returns None if they can."""
    if torch._C._get_tracing_state() is not None:
        return "it is being traced by TorchScript"
    if torch._C._len_torch_dispatch_stack():  # such a mode would count, cache or record the probe's operations too
        return "it runs under a dispatch mode, such as a selective checkpoint"
    if torch._C._are_functorch_transforms_active():
        return "it runs under torch.func"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it is being captured in a CUDA graph"
    return None


def _obstacle_in(tensor: Tensor) -> str | None:
    """Says why a tensor cannot be read, or returns None if it is an ordinary one."""
    kind = type(tensor)
    if kind.__name__ in ("FakeTensor", "FunctionalTensor") or torch._is_functional_tensor(tensor):
        return COMPILED
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "it runs under torch.func"
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # it may have no memory of its own
        return f"it is given a tensor of the class {kind.__name__}"
    if tensor.is_meta or tensor.is_nested or tensor.layout is not torch.strided or tensor.is_complex():
        return "it is given a tensor that is not a dense array of real numbers"
    return None


def is_dense(tensor: Tensor) -> bool:
    """Says whether a tensor is an ordinary array of real numbers, which the probe can compute on."""
    return dtype_of(tensor) in _NUMBERS and not _obstacle_in(tensor) and has_memory(tensor)


def has_memory(tensor: Tensor) -> bool:
    """Says whether a tensor's values are there. Sharding frees them between uses, and a read would crash."""
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())


def gradient_function(tensor: Tensor) -> Any:
    """Returns a tensor's `grad_fn`. Under no_grad a view is not asked, since that could make a new one, or raise."""
    if not tensor.requires_grad or (tensor._is_view() and not torch.is_grad_enabled()):
        return None
    return tensor.grad_fn


def has_gradient(tensor: Tensor) -> bool:
    """Says whether a gradient can flow through a tensor."""
    if gradient_function(tensor) is not None:
        return True
    # A parameter's view that was made under no_grad says that it needs a gradient, and passes none on.
    return bool(tensor.requires_grad and not (tensor._is_view() and tensor._base.requires_grad))


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def lowest_and_highest(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a tensor's extremes as tensors, so that a GPU is not waited for."""
    tensor = tensor.detach()
    if tensor.numel() == 1:
        copy = tensor if tensor.is_cpu else tensor.clone()  # a GPU's is read later, and may have changed by then
        return copy, copy
    if tensor.is_contiguous():
        return tuple(torch.aminmax(tensor))
    return tensor.amin(), tensor.amax()  # aminmax would copy it


def sample_of(tensor: Tensor, size: int) -> Tensor:
    """Returns at most that many values, from all over a tensor. It draws no random number."""
    count = tensor.numel()
    if count <= size:
        return tensor.detach().flatten()
    return tensor.detach().take(torch.arange(size, device=tensor.device) * _LARGE_PRIME % count)


def is_round(number: float) -> bool:
    """Says whether a number has few digits, as one that a person types has and a computed one has not."""
    return math.isfinite(number) and math.isclose(number, float(f"{number:.4g}"), rel_tol=1e-12)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def is_on_a_gpu(tensor: Tensor) -> bool:
    return bool(tensor.is_cuda)


def plain_tensor(value: object) -> Tensor:
    """Returns a value as a tensor that is outside the graph, and of no subclass."""
    tensor = torch.as_tensor(value).detach()
    return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).replace("torch.", "")


def save(tensor: Tensor, path: str) -> int:
    """Writes a tensor as an NPY file, and returns the size of its values in bytes. bfloat16 becomes float32."""
    tensor = (tensor if dtype_of(tensor) in _CODES else tensor.float()).cpu().resolve_neg().contiguous()
    code = ("<" if sys.byteorder == "little" else ">") + _CODES[dtype_of(tensor)]
    header = repr({"descr": code, "fortran_order": False, "shape": tuple(tensor.shape)})
    padding = -(10 + len(header) + 1) % 64  # with the 10 bytes before it and its line end, it fills blocks of 64
    header += " " * padding + "\n"
    size: int = tensor.numel() * tensor.element_size()
    with open(path, "wb") as file:
        file.write(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode())
        file.write((ctypes.c_char * size).from_address(tensor.data_ptr()) if size else b"")
    return size


def first_true(mask: Tensor) -> list[int] | None:
    """Returns the index of a mask's first true value, if it has one."""
    if not mask.any():
        return None
    flat, index = int(mask.reshape(-1).byte().argmax()), []
    for size in reversed(mask.shape):
        flat, place = divmod(flat, size)
        index.append(place)
    return index[::-1]


def window(
    tensors: dict[str, Tensor], class_axis: int | None, focus: list[int], values: int
) -> tuple[dict[str, Tensor], list[int]]:
    """Cuts a loss's tensors down alike, until the first, the predictions, has about that many values.

    The window starts as near to the index `focus` as it can, and keeps the class axis whole. Returns the parts, and
    the index at which they start.
    """
    tensors, pred = dict(tensors), next(iter(tensors))
    rank = tensors[pred].dim()
    start = [0] * rank
    for axis in range(rank):
        size, count = tensors[pred].shape[axis], tensors[pred].numel()
        if axis == class_axis or count <= values:
            continue
        length = max(values * size // count, 1)
        start[axis] = min(focus[axis], size - length)
        for name, tensor in tensors.items():
            if tensor.dim() == rank - 1 and class_axis is not None and "weight" not in name:
                its_axis = axis - 1 if axis > class_axis else axis  # class indices lack the class axis
            else:
                its_axis = axis - (rank - tensor.dim())  # the rest broadcast from the last axis
            if 0 <= its_axis < tensor.dim() and tensor.shape[its_axis] == size:
                tensors[name] = tensor.narrow(its_axis, start[axis], length)
    return tensors, start
