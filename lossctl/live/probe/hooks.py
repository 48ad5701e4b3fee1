"""Puts a recorder around torch's losses and its backward pass. No fault of the recorder reaches the script."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from .recorder import Recorder
from .tensors import is_real, torch

Function = Callable[..., Any]

LOSSES = (
    *("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div", "ctc_loss"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "gaussian_nll_loss"),
    *("soft_margin_loss", "multilabel_soft_margin_loss", "multi_margin_loss", "multilabel_margin_loss"),
    *("hinge_embedding_loss", "margin_ranking_loss", "cosine_embedding_loss", "triplet_margin_loss"),
)


class Hooks:
    """`namespaces` may hold the functions under names of their own."""

    def __init__(self, recorder: Recorder, namespaces: Iterable[dict[str, Any]] = ()) -> None:
        self.recorder, self._busy, self._backward_depth = recorder, threading.local(), 0
        self._replaced: list[tuple[dict[str, Any], str, object]] = []
        self._is_compiling: Callable[[], bool] = bool
        functional = vars(torch.nn.functional)
        wrappers = {id(functional[name]): self._loss(functional[name]) for name in LOSSES}
        for namespace in (functional, *namespaces):
            for name, value in list(namespace.items()):
                if id(value) in wrappers:
                    self._replace(namespace, name, wrappers[id(value)])
        self._replace(vars(torch.autograd), "backward", self._backward(torch.autograd.backward))
        self._replace(vars(torch), "compile", self._compile(torch.compile))
        self._compiles = False
        if "torch._dynamo" in sys.modules:
            self._prepare_to_compile()

    def remove(self) -> None:
        for namespace, name, original in reversed(self._replaced):
            namespace[name] = original
        self.recorder.close()

    def _replace(self, namespace: dict[str, Any], name: str, value: object) -> None:
        self._replaced.append((namespace, name, namespace[name]))
        namespace[name] = value

    def _loss(self, original: Function) -> Function:
        @wraps(original)
        def watched(*args: Any, **keywords: Any) -> Any:
            if self._is_compiling() or getattr(self._busy, "now", False) or self._backward_depth:
                return original(*args, **keywords)
            self._busy.now = True
            try:
                call = self._safely(self.recorder.before_loss, original, args, keywords)
                try:
                    result = original(*args, **keywords)
                except Exception as error:
                    self._safely(self.recorder.after_loss, call, None, error)
                    raise
                self._safely(self.recorder.after_loss, call, result, None)
                return result
            finally:
                self._busy.now = False

        vars(watched)["__prepare_scriptable__"] = lambda: original  # TorchScript compiles the source
        return watched

    def _backward(self, original: Function) -> Function:
        @wraps(original)
        def watched(tensors: Any, *args: Any, **keywords: Any) -> Any:
            loss = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
            if self._backward_depth or not self._safely(is_real, loss):  # checkpointing nests them
                return original(tensors, *args, **keywords)
            event = self._safely(self.recorder.before_backward, loss)
            self._backward_depth += 1
            try:
                result = original(tensors, *args, **keywords)
            except Exception as error:
                self._safely(self.recorder.after_backward, event, error)
                raise
            finally:
                self._backward_depth -= 1
            self._safely(self.recorder.after_backward, event, None)
            self.recorder.count_batch()
            return result

        return watched

    def _compile(self, original: Function) -> Function:
        @wraps(original)
        def watched(*args: Any, **keywords: Any) -> Any:
            self._safely(self._prepare_to_compile)
            if self.recorder.stop_after and keywords.get("fullgraph"):
                keywords["fullgraph"] = False
            return original(*args, **keywords)

        return watched

    def _prepare_to_compile(self) -> None:
        """A run that will be stopped leaves the compiled graph at each loss. Any other keeps its graph as it is."""
        if self._compiles:
            return
        self._compiles, dynamo = True, __import__("torch._dynamo")._dynamo
        self._is_compiling = getattr(torch.compiler, "is_compiling", None) or dynamo.is_compiling
        self._replace(vars(torch.autograd), "backward", dynamo.disable(torch.autograd.backward))
        for name in LOSSES if self.recorder.stop_after else ():
            self._replace(vars(torch.nn.functional), name, dynamo.disable(getattr(torch.nn.functional, name)))

    def _safely(self, function: Function, *args: object) -> Any:
        try:
            return function(*args)
        except Exception as error:
            self.recorder.complain(error)
            return None


def install_for_run(folder: str, batches: str) -> None:
    recorder = Recorder(folder, None if batches == "all" else int(batches))
    Hooks(recorder)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=recorder.start_afresh)
    make_folder = tempfile.mkdtemp

    @wraps(make_folder)
    def noted(*args: Any, **keywords: Any) -> Any:
        """A script that is stopped cannot remove the folders that it would have removed as it ended."""
        path = make_folder(*args, **keywords)
        owner = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(path, str) and owner.startswith(("tempfile", "multiprocessing.", "torch.distributed.")):
            recorder.write({"event": "folder", "path": path})
        return path

    vars(tempfile)["mkdtemp"] = noted
