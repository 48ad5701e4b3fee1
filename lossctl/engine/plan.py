"""A request whose operands have been opened and found to fit."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from lossctl.bind.binding import Binding
from lossctl.bind.parts import Part
from lossctl.core.arrays import Shape
from lossctl.core.options import By
from lossctl.core.place import Place
from lossctl.core.roles import ROW_MASKS, Role, Scale
from lossctl.core.shapes import UNKNOWN, unravel, without
from lossctl.losses.record import PROBABILITY, Input, Range, Rule
from lossctl.losses.shape_rules import Fit

T = TypeVar("T")
ROUNDING = 1e-3  # how far outside [0, 1] arithmetic can leave a probability
_WITH_THE_LABELS = (Role.LABELS, Role.SAMPLE_WEIGHT, Role.MASK, *ROW_MASKS, Role.UNUSED_MASK)


class Plan:
    """All that the pass needs to know. It is shared between threads, and never changes."""

    def __init__(self, part: Part, binding: Binding, fit: Fit) -> None:
        request = part.request
        self.request, self.binding, self.fit = request, binding, fit
        self.input_part = part
        self.part_name, self.part_number, self.part_count = part.name, part.number, part.among
        self.loss, self.options = request.loss, request.options
        self.scale, self.reduction = request.scale, request.reduction
        self.operands, self.classes = binding.operands, binding.classes

        self.positions_shape = fit.positions_shape
        self.time_axis: int | None = None  # with --shift, the axis along which the labels run one ahead
        if self.options.shift:  # the last position of each sequence then has no label
            self.time_axis = max(axis for axis in range(len(fit.pred_shape)) if axis not in fit.reduced_axes)
            self.positions_shape = (*self.positions_shape[:-1], max(self.positions_shape[-1] - 1, 0))

        rules = {spec.role: spec.rule for spec in (*self.loss.inputs, *self.loss.further_inputs())}
        self.rules = {role: rules[role] for role in self.operands}
        self.unit_factor = 1 / math.log(2) if self.options.bits else 1.0  # from nats to the loss's unit
        self.parameters = {option.name: self.options.value(option) for option in self.loss.options}  # of the kernel
        # A mask either leaves out whole rows, or single values within them.
        self.masks_values = Role.MASK in self.operands and (
            fit.is_elementwise or self.rules[Role.MASK] is Rule.SEGMENTS
        )
        self.denominator_per_term = self._denominator_per_term()

    def _denominator_per_term(self) -> float:
        """Gives what a term of weight 1 adds to the mean's denominator: 1, or less if that counts samples."""
        if not (self.reduction and self.reduction.divides_by_samples):
            return 1.0
        batch_axis = self.fit.operand_shapes[Role.PRED][:1]
        samples = self.fit.aligned_shapes.get(Role.MASK, batch_axis)  # with a mask, each of its positions is a sample
        return math.prod(samples) / max(math.prod(self.fit.pred_shape), 1)

    @property
    def reduces_by_column(self) -> bool:
        """Whether each column is reduced on its own before the results are averaged."""
        return self.reduction is not None and self.reduction.by_column

    @cached_property
    def shown_width(self) -> int:
        """The columns of a row in the step table."""
        if not self.loss.shape.row_is_a_sample:
            return self.fit.width
        return self.fit.pred_shape[1] if self.loss.shape.per_class else 1

    @property
    def loss_shape(self) -> Shape:
        """The shape of the unreduced loss."""
        return (*self.positions_shape, self.shown_width) if self.loss.shape.per_class else self.positions_shape

    @property
    def labels_are_segments(self) -> bool:
        """Whether each place of an image has a class index."""
        return (
            self.rules.get(Role.LABELS) is Rule.SEGMENTS and self.fit.aligned_shapes[Role.LABELS] != self.fit.pred_shape
        )

    @property
    def grouped_by_file(self) -> bool:
        return self.options.by == By.FILE and not self.binding.metadata.group

    @property
    def grouped_by_confidence(self) -> bool:
        return self.options.by == By.CONFIDENCE and not self.binding.metadata.group

    @property
    def may_join_files(self) -> bool:
        """Says whether further files like this one can be read as one long table without changing the result."""
        options, pred = self.options, self.operands[Role.PRED]
        if not self.reduction or options.by or options.on or options.shift or options.grad or self.request.paired:
            return False
        rows_are_axis_0 = pred.from_table and pred.shape[0] > 1 and self.fit.pred_shape[:1] == pred.shape[:1]
        return rows_are_axis_0 and 0 not in self.fit.reduced_axes and not self.loss.shape.row_is_a_sample

    @property
    def open_ended(self) -> bool:
        """Whether the number of rows is still unknown."""
        return self.positions_shape[:1] == (UNKNOWN,)

    @property
    def rows_shape(self) -> Shape:
        """The shape in which the rows are laid out: the positions or, for an element-wise loss, just axis 0."""
        return self.positions_shape if self.fit.reduced_axes else self.positions_shape[:1]

    def own_row_shape(self, role: Role) -> Shape:
        """Gives the shape of one row of an operand, which has size 1 on the axes that it lacks."""
        return tuple(self.fit.aligned_shapes[role][axis] for axis in self.fit.reduced_axes)

    def shifted_axis(self, role: Role) -> int | None:
        """Gives the axis along which --shift reads this operand one place ahead, if it does."""
        return self.time_axis if role in _WITH_THE_LABELS else None

    def valid_range(self, spec: Input) -> Range | None:
        """Gives the values that an operand may hold, under this request's options."""
        if self.loss.ranges and spec in self.loss.inputs:
            return self.loss.ranges(spec.role, self.options)
        if spec.role is Role.PRED:
            return self._valid_predictions(spec)
        if spec.role is Role.LABELS and self.fit.labels_are_indices:
            return None  # class indices are checked as each block is built
        if spec.role is Role.LABELS and spec.valid and self.labels_are_segments:
            return spec.valid._replace(text=f"from 0 to {self.shown_width - 1}", high=self.shown_width - 1)
        return spec.valid

    def _valid_predictions(self, spec: Input) -> Range | None:
        """Gives the range of valid predictions. That of probabilities is wider under --normalize and --clip."""
        if self.scale is not Scale.PROBS:
            return None if self.options.from_ else spec.valid
        valid = spec.valid or PROBABILITY
        if self.options.normalize:
            return valid._replace(text="0 or more", high=math.inf)
        if self.options.clip:
            return valid._replace(low=-ROUNDING, high=1 + ROUNDING)
        return valid

    def class_name(self, index: int) -> str:
        """Gives a class's name if the classes have names, and otherwise its number as the labels write it."""
        names = self.classes.names
        are_tokens = self.classes.joiner is not None  # a vocabulary may be a little shorter than the model's output
        if (are_tokens or len(names) == self.shown_width) and index < len(names):
            return names[index]
        return str(index + self.options.one_based)

    def row_index(self, row: int) -> Shape:
        """Turns a row's number into its index, as row 7 of (2, 5) sequences is (1, 2)."""
        return tuple(unravel(row, self.rows_shape)) or (0,)

    def row_place(self, role: Role, row: int) -> Place:
        """Says where a row stands in the operand that it came from."""
        operand = self.operands[role]
        if operand.line and len(self.rows_shape) == 1 and self.fit.class_axis != 0:
            return Place(operand.name, line=operand.line(0 if operand.shape[0] == 1 else row))
        index = _offset_by(self.row_index(row), without(self.input_part.start, self.fit.reduced_axes))
        return self._with_batch_or_file(Place(operand.name, row=index))

    def place(self, role: Role, row: int, column: int = 0) -> Place:
        """Says where the value in this row and column of a block stands in the operand that it came from."""
        operand, start = self.operands[role], self.input_part.start
        index = self._full_index(role, row, column)
        if start and len(operand.shape) < len(index):  # `start` has an entry even for the operand's axes of size 1
            own_index = _offset_by(without(index, self.fit.reduced_axes), without(start, self.fit.reduced_axes))
        else:
            own_index = _offset_by(
                on_own_axes(index, self.fit.aligned_shapes[role], operand.shape, for_size_one=0), start
            )
        return self._with_batch_or_file(operand.place(own_index))

    def _with_batch_or_file(self, place: Place) -> Place:
        """Adds the batch to a place in this part or, where the part is several files, names the one that has it."""
        if self.input_part.origin and place.row and place.name == self.part_name:
            file, row = self.input_part.origin(place.row[0])
            return place._replace(name=file, row=(row,))
        return place._replace(batch=self.input_part.batch)

    def _full_index(self, role: Role, row: int, column: int) -> Shape:
        """Turns a row and a column into an index with an entry for each axis of the predictions."""
        index = unravel(row, self.positions_shape) if self.fit.reduced_axes else [row]
        row_axes = self.fit.reduced_axes or range(1, len(self.fit.pred_shape))
        row_shape = self.own_row_shape(role) if self.loss.shape.row_is_a_sample else self.fit.row_shape
        for axis, entry in zip(row_axes, unravel(column, row_shape)):
            index.insert(axis, entry)
        time_axis = self.shifted_axis(role)
        if time_axis is not None:
            index[time_axis] += 1
        return tuple(index)


def on_own_axes(index: Sequence[T], shape: Shape, own_shape: Shape, for_size_one: T) -> tuple[T, ...]:
    """Converts an index into `shape` to one into `own_shape`, which differs from it only by axes of size 1.

    The entry for each such axis is `for_size_one`. So (4, 0) in the shape (32, 1) becomes (4,) in the shape (32,).
    """
    entries = iter([entry for entry, size in zip(index, shape) if size != 1])
    return tuple(for_size_one if size == 1 else next(entries, for_size_one) for size in own_shape)


def _offset_by(index: Shape, start: Shape) -> Shape:
    """Turns an index in a sample of a batch into one in the whole batch."""
    return tuple(place + offset for place, offset in zip(index, start)) if start else index
