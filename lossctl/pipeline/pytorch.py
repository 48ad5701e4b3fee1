"""A request as one line of PyTorch, which runs on the user's own tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from lossctl.core.arrays import Shape, np
from lossctl.core.option import Option
from lossctl.core.options import Options, Reduce
from lossctl.core.roles import Role, Scale
from lossctl.core.words import format_number
from lossctl.losses.ctc import BLANK, ZERO_INFINITY
from lossctl.losses.record import Input, ReducedAxes
from lossctl.losses.shape_rules import Fit
from lossctl.read.cells import label_number, split_names
from lossctl.read.class_names import class_names
from lossctl.request import Request

if TYPE_CHECKING:  # check needs no NumPy for bare shapes
    from lossctl.read.operand import Operand

# PyTorch has no keywords for these, so the line applies them to the predictions.
_NO_KEYWORDS = (Options.from_.name, Options.temperature.name, Options.clip.name, Options.normalize.name)
_FINEST_FLOAT32_CLIP = 1e-3  # below it, 1 - eps loses too many digits in float32
_IGNORED = -100  # PyTorch's default ignore_index


class Tensor(NamedTuple):
    """What is known of the tensor behind an operand."""

    shape: Shape | None = None  # a table states none
    dtype: str | None = None
    holds_integers: bool = False  # if so, an unknown dtype may be an integer one

    @classmethod
    def of(cls, operand: Operand) -> Self:
        has_fractions = bool((operand.sample > np.floor(operand.sample)).any())
        shape = None if operand.from_table else operand.shape
        return cls(shape, operand.stored_dtype, holds_integers=not has_fractions)


def line_for(request: Request, original: Request, fit: Fit | None, tensors: Mapping[Role, Tensor]) -> str | None:
    """Writes a fixed request in PyTorch, or returns None where no one line would do.

    `original` is the request before the fix, which tells what the user's tensors are like. `fit` is None where the
    shapes are not known.
    """
    loss = request.loss
    # A column of positions is read only under --shift, for a table that has a row for each token of many sequences.
    are_flat_sequences = Role.POSITION in tensors
    if loss.pytorch is None or _cannot_choose_rows(request, fit, are_flat_sequences):
        return None
    is_ctc = loss.shape.reduces is ReducedAxes.SEQUENCE
    if is_ctc:
        return _ctc_line(request)
    if are_flat_sequences or _needs_more_than_a_line(request, shapes_are_known=fit is not None):
        return None
    return _CallWriter(request, original, fit, tensors).call(loss.pytorch)


def _cannot_choose_rows(request: Request, fit: Fit | None, are_flat_sequences: bool) -> bool:
    """Whether the options weight or leave out rows in a way that PyTorch's losses have no keyword for."""
    options = request.options
    if options.has(Options.sample_weight) or options.skip_missing:
        return True
    mask_can_be_ignore_index = fit is not None and fit.labels_are_indices and not are_flat_sequences
    return options.has(Options.mask) and not mask_can_be_ignore_index


def _needs_more_than_a_line(request: Request, shapes_are_known: bool) -> bool:
    """Whether the options ask for what one call cannot do, or for axes that cannot be named without the shapes."""
    options = request.options
    most_ignored = len(request.loss.ignores)  # 1 if PyTorch's function has an ignore_index, and otherwise 0
    ignores_too_many = len(options.ignore_index) > most_ignored
    clips_logits = bool(options.clip) and request.scale is not Scale.PROBS  # clamp would need probabilities
    lacks_shapes = not shapes_are_known and (options.squeeze or options.shift)
    return ignores_too_many or clips_logits or lacks_shapes


def _ctc_line(request: Request) -> str | None:
    """Writes the call of F.ctc_loss, or returns None if the request has no lengths or asks for bits."""
    options = request.options
    if not request.optional_operands() or options.bits:
        return None
    pred = request.loss.variable(Role.PRED, request.scale)
    if request.scale is Scale.LOGITS:
        pred += ".log_softmax(-1)"
    if options.batch_first:
        pred += ".transpose(0, 1)"
    arguments = [pred, "labels", "input_lengths", "target_lengths"]
    ctc_options: tuple[Option[Any], ...] = (BLANK, ZERO_INFINITY)
    arguments += [f"{option.name}={options.value(option)!r}" for option in ctc_options if options.has(option)]
    if options.has(Options.reduction):
        arguments.append(f'reduction="{options.reduction}"')
    return f"{request.loss.pytorch}({', '.join(arguments)})"


class _CallWriter:
    """Writes the call of a loss or a filter. Each method returns a piece of Python source."""

    def __init__(self, request: Request, original: Request, fit: Fit | None, tensors: Mapping[Role, Tensor]) -> None:
        self.request, self.original, self.fit, self.tensors = request, original, fit, tensors
        self.loss, self.options = request.loss, request.options
        self.labels_are_indices = fit.labels_are_indices if fit else self.loss.takes_indices
        self.class_dim = 0 if fit and len(fit.pred_shape) == 1 else 1

    def call(self, function: str) -> str | None:
        """Writes the call of this PyTorch function, or returns None if the labels cannot be written in PyTorch."""
        if self.loss.is_filter:
            return self._filter_call(function)
        others = []
        for spec in self.loss.inputs[1:]:
            if spec.role is Role.LABELS:
                other = self._labels(spec)
            else:
                other = self._squeezed(spec.role) + self._cast(spec.role)
            if other is None:
                return None
            others.append(other)
        call = self._loss_call(function, self._predictions(), others)
        return f"{call} / math.log(2)" if self.options.bits else call

    def _filter_call(self, function: str) -> str:
        """Writes the call of an activation. One that works across the classes is told their axis."""
        if not self.loss.by_class:
            return f"{function}({self._predictions()})"
        fitted_axis = self.fit.class_axis if self.fit else 1
        return f"{function}({self._predictions()}, dim={self.options.class_axis or fitted_axis})"

    def _loss_call(self, function: str, pred: str, others: list[str]) -> str:
        """Writes the call of a loss, from the source of its operands. With --from, it may call F.nll_loss instead."""
        options, keywords = self.options, self._keywords()
        if options.from_ not in (Scale.PROBS, Scale.LOG_PROBS):
            return self._with_reduction(function, [pred, *others, *keywords])
        has_soft_labels = self.loss.takes_indices and not self.labels_are_indices
        if has_soft_labels and not keywords:  # the formula has no place for weights or smoothing
            return self._soft_cross_entropy(pred, labels=others[0])
        log_probs = f"{pred}.log()" if options.from_ is Scale.PROBS else pred
        # nll_loss takes no smoothing and no soft labels. The loss's own function does, and takes log_probs for logits.
        suits_nll = self.labels_are_indices and not options.label_smoothing
        return self._with_reduction("F.nll_loss" if suits_nll else function, [log_probs, *others, *keywords])

    def _with_reduction(self, function: str, arguments: list[str]) -> str:
        """Writes the call with these arguments, and with the reduction unless it is the function's default."""
        means_by_default = function.startswith("F.")  # torchvision's losses do not
        if means_by_default and not self.options.has(Options.reduction):
            return f"{function}({', '.join(arguments)})"
        return f'{function}({", ".join(arguments)}, reduction="{self.options.reduction}")'

    def _soft_cross_entropy(self, pred: str, labels: str) -> str:
        """Writes the formula out, since PyTorch has no function for soft labels on probabilities or their logs."""
        product = f"torch.xlogy({labels}, {pred})" if self.options.from_ is Scale.PROBS else f"({labels} * {pred})"
        reduction = "" if self.options.reduction is Reduce.NONE else f".{self.options.reduction}()"
        return f"-{product}.sum({self.class_dim}){reduction}"

    def _keywords(self) -> list[str]:
        """Writes the keyword arguments for the weights, the loss's own options and the ignored label."""
        options = self.options
        keywords = [
            self._weight_keyword(spec.role) for spec in self.loss.weights if spec.role in self.request.weights()
        ]
        for option in self.loss.options:
            if options.has(option) and option.name not in _NO_KEYWORDS:
                value = options.value(option)
                keywords.append(f"{option.name}={'math.inf' if value == math.inf else repr(value)}")
        if options.has(Options.ignore_index) and not options.one_based:  # --one-based rewrites that label to -100
            keywords.append(f"ignore_index={options.ignore_index[0]}")
        return keywords

    def _weight_keyword(self, role: Role) -> str:
        """Writes `weight=weight`, with any view and cast that the user's tensor needs."""
        fix_has_reshaped_it = self.request.weights()[role] is not self.original.weights().get(role)
        view = f".view{self.fit.operand_shapes[role]}" if self.fit and fix_has_reshaped_it else ""
        return f"{role}={role}{view}{self._cast(role)}"

    def _tensor(self, role: Role) -> Tensor:
        return self.tensors.get(role, Tensor())

    def _squeezed(self, role: Role) -> str:
        """Writes an operand's variable, squeezed axis by axis: a bare squeeze() would also drop a batch of one."""
        name, shape = self.loss.variable(role, self.request.scale), self._tensor(role).shape
        if not (self.options.squeeze and self.fit and shape):
            return name
        dropped = _dropped_axes(shape, self.fit.operand_shapes[role])
        last_first = reversed(dropped)  # so that dropping one axis does not renumber the next
        return name + "".join(f".squeeze({axis})" for axis in last_first)

    def _with_classes_on_axis_1(self, role: Role) -> str:
        """Writes an operand's variable, with its class axis moved to where PyTorch expects it."""
        name = self._squeezed(role)
        typed_axis = self.options.class_axis
        if typed_axis is None or self.loss.is_filter:  # a filter is told the axis, with dim=
            return name
        if self.fit and self.fit.class_axis == self.class_dim:  # it is there already
            return name
        # An axis such as -1 stays as typed. One that counts from the front may have moved in the squeeze.
        axis = self.fit.class_axis if self.fit and typed_axis >= 0 else typed_axis
        return f"{name}.movedim({axis}, 1)"

    def _shift_index(self, positions: str) -> str:
        """Writes the index that takes a slice such as "1:" of each sequence, or nothing without --shift."""
        if not (self.options.shift and self.fit):
            return ""
        return f"[..., {positions}]" if len(self.fit.pred_shape) > 2 else f"[{positions}]"

    def _prediction_cast(self) -> str:
        """Writes the cast that the predictions need, if any, and that every other float then needs as well."""
        dtype = self._tensor(Role.PRED).dtype
        if 0 < self.options.clip < _FINEST_FLOAT32_CLIP and dtype != "float64":
            return ".double()"  # in float32, 1 - clip would be rounded
        return "" if dtype in (None, "float32", "float64") else ".float()"

    def _cast(self, role: Role, always: bool = False) -> str:
        """Writes what casts an operand to the predictions' dtype, such as `.type_as(logits)`, or "" if they agree.

        With `always`, it writes the cast even where nothing shows that they differ.
        """
        if self._prediction_cast():  # the predictions are cast themselves, so every other float gets the same cast
            return self._prediction_cast()
        tensor = self._tensor(role)
        if tensor.dtype:
            may_differ = tensor.dtype != self._tensor(Role.PRED).dtype
        else:  # text has no dtype, but whole labels in it are probably an integer tensor in the user's script
            may_differ = tensor.holds_integers and role is Role.LABELS
        return f".type_as({self.loss.variable(Role.PRED, self.request.scale)})" if may_differ or always else ""

    def _predictions(self) -> str:
        """Writes the predictions, with every step that the options apply to them before the loss."""
        options = self.options
        pred = self._with_classes_on_axis_1(Role.PRED) + self._shift_index(":-1") + self._prediction_cast()
        if options.normalize:
            pred = f"F.normalize({pred}, p=1, dim={self.class_dim})"
        if options.clip:
            pred += f".clamp({options.clip!r}, 1 - {options.clip!r})"
        return f"{pred} / {options.temperature:g}" if options.temperature != 1 else pred

    def _labels(self, spec: Input) -> str | None:
        """Writes the labels in the dtype and the numbering that PyTorch takes, or returns None if it cannot."""
        if self.options.positive is not None:
            return self._yes_or_no_labels(self.options.positive)
        shift, probably_needs_a_cast = self._shift_index("1:"), self._labels_probably_need_a_cast()
        must_be_integers = self.labels_are_indices or spec.integers
        if not must_be_integers:
            cast = self._cast(Role.LABELS, always=probably_needs_a_cast)
            return self._with_classes_on_axis_1(Role.LABELS) + shift + cast
        has_another_dtype = self._tensor(Role.LABELS).dtype not in (None, "int64")
        cast = ".long()" if has_another_dtype or probably_needs_a_cast else ""
        indices = self._class_indices(self._squeezed(Role.LABELS) + shift + cast)
        if indices is None or not self.options.has(Options.mask):
            return indices
        return self._with_masked_ignored(indices)

    def _labels_probably_need_a_cast(self) -> bool:
        """Whether the fix changes between a loss of integer labels, such as ce, and one of floats, such as bce.

        This is a guess for labels whose dtype is unknown. They are assumed to suit the loss that the user asked for.
        """
        if self._tensor(Role.LABELS).dtype or self.loss is self.original.loss:
            return False
        return self.labels_are_indices != self.original.loss.takes_indices

    def _with_masked_ignored(self, indices: str) -> str:
        """Writes the class indices with the ignored label wherever the mask is 0, since PyTorch takes no mask."""
        keeps_own_label = self.options.ignore_index and not self.options.one_based  # --one-based rewrites it to -100
        ignored = self.options.ignore_index[0] if keeps_own_label else _IGNORED
        return f"torch.where(mask{self._shift_index('1:')} != 0, {indices}, {ignored})"

    def _yes_or_no_labels(self, positive: str) -> str | None:
        """Writes the labels under --positive, as 0 and 1 or as -1 and 1."""
        value = label_number(positive)
        if value is None:  # a tensor holds no names
            return None
        is_positive = f"{self._squeezed(Role.LABELS)} == {format_number(value)}"
        cast = self._cast(Role.LABELS, always=True)
        if self.loss.label_pair == (0, 1):
            return f"({is_positive}){cast}"
        return f"torch.where({is_positive}, 1.0, -1.0){cast}"

    def _class_indices(self, labels: str) -> str | None:
        """Writes the expression that turns the labels into indices from 0, under --classes or --one-based.

        It returns None where one expression cannot do that, as for classes that are names.
        """
        options = self.options
        if options.classes is not None and not class_names(options.classes).from_file:
            return self._positions_among(options.classes, labels)
        if not options.one_based:
            return labels
        if options.has(Options.ignore_index):
            return f"torch.where({labels} == {options.ignore_index[0]}, {_IGNORED}, {labels} - 1)"
        return f"{labels} - 1"

    def _positions_among(self, classes: str, labels: str) -> str | None:
        """Writes each label's position among typed classes such as 10,20,30, or returns None if bucketize cannot."""
        if self.options.has(Options.ignore_index):  # it would turn the ignored label into a class
            return None
        parsed = [label_number(text) for text in split_names(classes)]
        numbers = [number for number in parsed if number is not None]
        if len(numbers) < len(parsed) or numbers != sorted(numbers):  # it takes only numbers, in rising order
            return None
        return f"torch.bucketize({labels}, torch.tensor([{', '.join(map(format_number, numbers))}]))"


def _dropped_axes(shape: Shape, squeezed: Shape) -> list[int]:
    """Returns the axes that a squeeze has dropped: [1, 3] from (8, 1, 5, 1) to (8, 5)."""
    sizes_to_find = list(squeezed)
    dropped = []
    for axis, size in enumerate(shape):
        if sizes_to_find and sizes_to_find[0] == size:
            sizes_to_find.pop(0)
        else:
            dropped.append(axis)
    return dropped
