"""Reads a pickle as data. Nothing that it names is imported or called: a closed table gives inert stand-ins."""

import pickletools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from lossctl.core import limits
from lossctl.read.formats.torch import ndarrays

_STEPS_PER_OBJECT = 3  # to make it, to remember it, and to put it somewhere
BYTES_PER_OBJECT = 64  # copied data counts as one object for each this many bytes
_MOST_AXES = 32  # NumPy 1 allows no more
_SIZE_LIMIT = 1 << 48  # no real size, stride or offset comes near this
_MOST_ARGUMENTS = 8  # PyTorch passes no more, and each call must take a bounded time


class TooManyObjects(Exception):
    """The pickle would build more objects than the limit allows."""


class Name(NamedTuple):
    """A class or a function that the pickle refers to."""

    module: str
    name: str


class Storage(NamedTuple):
    """The bytes behind one or more tensors. Its key names an entry of the zip file."""

    kind: Name
    key: str


class Tensor(NamedTuple):
    """A view of a storage. Its offset and its strides count values, not bytes."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Name | None = None  # where the storage is untyped


class Instance:
    """Any other object, as the pickle describes it. NumPy's arrays and dtypes are read from their state."""

    def __init__(self, constructor: object, args: object, is_new: bool = False) -> None:
        """Records the call `constructor(*args)` or, with `is_new`, `constructor.__new__(constructor, *args)`."""
        self.constructor, self.args, self._is_new = constructor, args, is_new
        self.state: object = None
        self.items: dict[str | int, object] = {}

    def contents(self) -> object:
        """Returns the values in it if it is a known kind of container, and otherwise the object itself."""
        class_name = self.constructor.name if isinstance(self.constructor, Name) else None
        # Hugging Face's tokenizers, processors and Trainer return these.
        if class_name in ("BatchEncoding", "BatchFeature") and isinstance(self.state, dict):
            return self.state.get("data")
        if class_name == "PredictionOutput" and isinstance(self.args, tuple):
            return dict(zip(("predictions", "label_ids"), self.args))
        if class_name == "EvalPrediction":
            return self.state
        if self.items:  # a subclass of dict
            return self.items
        # A named tuple is pickled as a call of __new__ with its values, and with no state or names of fields.
        is_named_tuple = self._is_new and self.args and self.state is None
        return self.args if is_named_tuple else self


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *rest: object) -> object:
    """Stands in for PyTorch's functions that rebuild a tensor, and raises TypeError unless the arguments make one."""
    if not isinstance(storage, Storage) or len(shape) != len(strides) or len(shape) > _MOST_AXES:
        raise TypeError("no tensor")
    if not all(type(number) is int and 0 <= number < _SIZE_LIMIT for number in (offset, *shape, *strides)):
        raise TypeError("no tensor")
    # `rest` has requires_grad and the hooks. A dtype and a dict of flags may follow, and are found by their types.
    is_negated = any(isinstance(flags, dict) and flags.get("neg") for flags in rest[2:])
    if is_negated:  # the stored values would have the wrong sign, and an Instance is refused if it is chosen
        return Instance(Name("torch", "negated view"), ())
    dtype = next((argument for argument in rest if isinstance(argument, Name)), None)
    return Tensor(storage, offset, tuple(shape), tuple(strides), dtype)


_STAND_INS: dict[tuple[str, str], Callable[..., object]] = {
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_tensor_v3"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
    ("torch._tensor", "_rebuild_from_type_v2"): lambda constructor, _, args, __: _stand_in_for_call(constructor, args),
    ("collections", "OrderedDict"): lambda *_: {},
    ("collections", "defaultdict"): lambda *_: {},
    ("_codecs", "encode"): lambda text, _: text,  # bytes stay text until they are used, so that none is copied
    ("__builtin__", "bytes"): lambda: "",
    ("builtins", "bytes"): lambda: "",
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "BYTEARRAY8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING"),
}


def _stand_in_for_call(constructor: object, args: Any, is_new: bool = False) -> object:
    """Returns a stand-in for a call's result: from `_STAND_INS`, or else an `Instance` that records the call."""
    stand_in = _STAND_INS.get(constructor) if isinstance(constructor, Name) else None
    return stand_in(*args[:_MOST_ARGUMENTS]) if stand_in else Instance(constructor, args, is_new)


def read_pickle(data: bytes) -> object:
    """Returns the pickle's content, as plain values, containers and stand-ins. A damaged one raises ValueError."""
    machine = _StackMachine()
    try:
        for steps, (opcode, argument, _offset) in enumerate(pickletools.genops(data)):
            machine.step(opcode.name, argument)
            if machine.objects > limits.PICKLE_OBJECTS or steps > _STEPS_PER_OBJECT * limits.PICKLE_OBJECTS:
                raise TooManyObjects
        return machine.stack.pop()
    except (IndexError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ValueError(error) from None


class _StackMachine:
    """The pickle protocol's stack. Each step takes time and memory in proportion to the bytes that it was given."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.objects = 0  # how many it has built
        self._marks: list[int] = []  # the stack's height at each MARK that is still open
        self._memo: dict[int, object] = {}  # values that the pickle may refer to again

    def _pop(self, count: int) -> list[Any]:
        """Takes that many values off the stack, and returns them with the topmost last."""
        if count > len(self.stack):
            raise IndexError("the stack is empty")
        return self._pop_from(len(self.stack) - count)

    def _pop_to_mark(self) -> list[Any]:
        return self._pop_from(self._marks.pop())

    def _pop_from(self, start: int) -> list[Any]:
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def step(self, opcode: str, argument: Any) -> None:
        """Carries out one instruction. The module `pickletools` describes each."""
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "MARK":
                self._marks.append(len(self.stack))
                self.objects += 1
            case "APPEND":
                self._append(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._append(self._pop_to_mark())
            case "SETITEM":
                self._set_items(self._pop(2))
            case "SETITEMS":
                self._set_items(self._pop_to_mark())
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Instance):
                    self.stack[-1].state = state
            case "POP":
                self._pop(1)
            case "POP_MARK":
                self._pop_to_mark()
            case _:
                self.stack.append(self._build_value(opcode, argument))
                self.objects += 1

    def _append(self, values: list[Any]) -> None:
        if isinstance(self.stack[-1], list):
            self.stack[-1] += values

    def _set_items(self, keys_and_values: list[Any]) -> None:
        """Adds items to the dict on top of the stack. Keys must be text or integers: hashing others may never end."""
        target = self.stack[-1]
        mapping = target.items if isinstance(target, Instance) else target
        pairs = zip(keys_and_values[::2], keys_and_values[1::2])
        mapping.update({key: value for key, value in pairs if isinstance(key, str | int)})

    def _build_value(self, opcode: str, argument: Any) -> object:
        """Returns the value that this instruction builds, taking any operands off the stack."""
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLE_LENGTHS:
            return tuple(self._pop(_TUPLE_LENGTHS[opcode]))
        match opcode:
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "EMPTY_SET":
                return Instance(Name("builtins", "set"), [])
            case "FROZENSET":
                return Instance(Name("builtins", "set"), self._pop_to_mark())
            case "GLOBAL":  # its argument is "module name"
                return Name(*map(str.strip, argument.split(" ", 1)))
            case "STACK_GLOBAL":
                return Name(*map(str.strip, self._pop(2)))
            case "REDUCE":  # a call of a function
                function, args = self._pop(2)
                return self._result_of_call(function, args)
            case "NEWOBJ" | "NEWOBJ_EX":
                constructor, args, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                return _stand_in_for_call(constructor, args, is_new=True)
            case "BINPERSID":  # PyTorch's id is ("storage", kind, key, device, size)
                kind, key = self.stack.pop()[1:3]
                if isinstance(kind, Name) and isinstance(key, str):
                    return Storage(kind, key)
        raise KeyError(f"torch.save does not write {opcode}")

    def _result_of_call(self, function: object, args: Any) -> object:
        """Returns what takes the place of `function(*args)`, which is never run.

        A NumPy scalar becomes a Python number or string, so that a list of scalars can become one array. Anything
        else becomes an inert stand-in.
        """
        if isinstance(function, Name) and function.module.startswith("numpy") and function.name == "scalar":
            dtype, data = args
            self.objects += len(data) // BYTES_PER_OBJECT  # the bytes are copied, and so count towards the limit
            with suppress(ndarrays.UnsupportedDtype):  # such as a date, which gets a stand-in
                return ndarrays.scalar(dtype, data)
        return _stand_in_for_call(function, args)
