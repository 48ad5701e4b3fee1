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
from lossctl.losses.record import PROBABILITY, Input, Range, ReducedAxes, Rule
from lossctl.losses.shape_rules import Fit

T = TypeVar("T")
ROUNDING = 1e-3  # how far outside [0, 1] arithmetic can leave a probability
_SHIFTED_ROLES = (Role.LABELS, Role.SAMPLE_WEIGHT, Role.MASK, *ROW_MASKS, Role.UNUSED_MASK)  # they go with the labels


class Plan:
    """What is known of one part of the input before it is read. Threads share it, and it never changes."""

    def __init__(self, part: Part, binding: Binding, fit: Fit) -> None:
        request = part.request
        self.request, self.binding, self.fit = request, binding, fit
        self.input_part = part
        self.part_name, self.part_number, self.part_count = part.name, part.number, part.part_count
        self.loss, self.options = request.loss, request.options
        self.scale, self.reduction = request.scale, request.reduction
        self.operands, self.classes = binding.operands, binding.classes

        self.positions_shape = fit.positions_shape
        self.time_axis: int | None = None  # with --shift, the axis along which the labels run one ahead
        if self.options.shift:  # the last position of each sequence then has no label
            self.time_axis = max(axis for axis in range(len(fit.pred_shape)) if axis not in fit.reduced_axes)
            *sequences, length = fit.positions_shape
            self.positions_shape = (*sequences, max(length - 1, 0))

        # How each operand's shape follows from the predictions'.
        rules = {spec.role: spec.rule for spec in (*self.loss.inputs, *self.loss.further_inputs())}
        self.rules = {role: rules[role] for role in self.operands}
        self.unit_factor = 1 / math.log(2) if self.options.bits else 1.0  # from nats to the loss's unit
        self.kernel_options = {option.name: self.options.value(option) for option in self.loss.options}
        self.masks_values = self._masks_values()
        self.denominator_per_term = self._denominator_per_term()

    def _masks_values(self) -> bool:
        """Says whether a mask leaves out single values, as in mse, or pixels, as in dice, and not just whole rows."""
        if Role.MASK not in self.operands:
            return False
        return self.fit.is_elementwise or self.rules[Role.MASK] is Rule.SEGMENTS

    def _denominator_per_term(self) -> float:
        """Gives what a term of weight 1 adds to the mean's denominator.

        That is 1, except under batchmean, which counts samples: in a batch of shape (8, 5), each term adds 1/5.
        """
        if not (self.reduction and self.reduction.divides_by_samples):
            return 1.0
        batch_axis = self.fit.operand_shapes[Role.PRED][:1]
        # With a mask of shape (N, T), each token counts as a sample, and not each sequence.
        samples_shape = self.fit.aligned_shapes.get(Role.MASK, batch_axis)
        return math.prod(samples_shape) / max(math.prod(self.fit.pred_shape), 1)

    @property
    def reduces_by_column(self) -> bool:
        """Whether each column is reduced on its own before the results are averaged."""
        return self.reduction is not None and self.reduction.by_column

    @cached_property
    def shown_width(self) -> int:
        """How many columns a row has in the step table: usually one per value. Dice has one per class, and ctc one."""
        if not self.loss.shape.row_is_a_sample:
            return self.fit.width
        return self.segmentation_classes if self.loss.shape.per_class else 1

    @property
    def class_count(self) -> int:
        """How many classes the predictions have scores for. In an element-wise loss, each column counts as a class."""
        if self.loss.shape.reduces is ReducedAxes.SEQUENCE:  # ctc's predictions are (T, N, C)
            return self.fit.pred_shape[-1]
        return self.segmentation_classes if self.loss.shape.per_class else self.fit.width

    @property
    def segmentation_classes(self) -> int:
        """How many classes the predictions of a segmentation have, as the C of (N, C, H, W)."""
        return self.fit.pred_shape[1]

    @property
    def loss_shape(self) -> Shape:
        """The shape of the unreduced loss."""
        return (*self.positions_shape, self.segmentation_classes) if self.loss.shape.per_class else self.positions_shape

    @property
    def labels_are_segments(self) -> bool:
        """Whether a segmentation's labels have a class index for each pixel, and not a mask for each class."""
        return (
            self.rules.get(Role.LABELS) is Rule.SEGMENTS and self.fit.aligned_shapes[Role.LABELS] != self.fit.pred_shape
        )

    @property
    def file_name(self) -> str:
        """The name of this part's group under --by file. An input's only part has no name, and takes its file's."""
        return self.part_name or self.binding.containers[0].name

    @property
    def grouped_by_file(self) -> bool:
        return self.options.by == By.FILE and not self.binding.metadata.group

    @property
    def grouped_by_confidence(self) -> bool:
        return self.options.by == By.CONFIDENCE and not self.binding.metadata.group

    @property
    def may_join_files(self) -> bool:
        """Says whether further files like this one can be read as one long table without changing the result."""
        options, fit, pred = self.options, self.fit, self.operands[Role.PRED]
        if self.reduction is None or options.grad:  # a filter's result and a gradient are made file by file
            return False
        if options.by or options.on or options.shift or self.request.paired:  # these depend on where a file ends
            return False
        if not pred.from_table or self.loss.shape.row_is_a_sample:  # arrays and whole samples are no rows of a table
            return False
        table_rows = pred.shape[0]
        if table_rows <= 1:  # one row may have been squeezed or broadcast, which a longer table would not be
            return False
        # Joining files lengthens axis 0, so that axis must hold the table's rows.
        axis_0_is_unchanged = fit.pred_shape[:1] == (table_rows,)  # a broadcast may have put another axis first
        axis_0_holds_classes = 0 in fit.reduced_axes
        return axis_0_is_unchanged and not axis_0_holds_classes

    @property
    def open_ended(self) -> bool:
        """Whether the number of rows is still unknown."""
        return self.positions_shape[:1] == (UNKNOWN,)

    @property
    def rows_shape(self) -> Shape:
        """The shape in which the rows are laid out: the positions or, for an element-wise loss, just axis 0."""
        return self.positions_shape if self.fit.reduced_axes else self.positions_shape[:1]

    def operand_row_shape(self, role: Role) -> Shape:
        """Gives the shape of one row of an operand, which has size 1 on the axes that it lacks."""
        return tuple(self.fit.aligned_shapes[role][axis] for axis in self.fit.reduced_axes)

    def shifted_axis(self, role: Role) -> int | None:
        """Gives the axis along which --shift reads this operand one place ahead, if it does."""
        return self.time_axis if role in _SHIFTED_ROLES else None

    def valid_range(self, spec: Input) -> Range | None:
        """Gives the values that an operand may hold, under this request's options."""
        if self.loss.ranges and spec in self.loss.inputs:  # as tweedie's depend on its power
            return self.loss.ranges(spec.role, self.options)
        if spec.role is Role.PRED:
            return self._valid_predictions(spec)
        if spec.role is Role.LABELS and self.fit.labels_are_indices:
            return None  # class indices are checked as each block is built
        if spec.role is Role.LABELS and spec.valid and self.labels_are_segments:  # each pixel holds its class
            last_class = self.segmentation_classes - 1
            return spec.valid._replace(text=f"from 0 to {last_class}", high=last_class)
        return spec.valid

    def _valid_predictions(self, spec: Input) -> Range | None:
        """Gives the range of valid predictions. That of probabilities is wider under --normalize and --clip."""
        if self.scale is not Scale.PROBS:
            # `spec.valid` is for the loss's default scale, so it does not hold under, say, --from logits.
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
        # Too few or too many names would name the wrong classes. Tokens are the exception: a model often has a few
        # spare outputs after the last token, and those go by their numbers.
        names_fit = len(names) == self.class_count or self.classes.are_tokens
        if names_fit and index < len(names):
            return names[index]
        return str(index + 1 if self.options.one_based else index)

    def row_index(self, row: int) -> Shape:
        """Turns a row's number into its index, as row 7 of (2, 5) sequences is (1, 2)."""
        return tuple(unravel(row, self.rows_shape)) or (0,)

    def row_place(self, role: Role, row: int) -> Place:
        """Says where a row stands in the operand that it came from: on a line of text, or else at an index."""
        operand = self.operands[role]
        lines_are_classes = self.fit.class_axis == 0
        if operand.line and len(self.rows_shape) == 1 and not lines_are_classes:
            all_rows_share_a_line = operand.shape[0] == 1
            return Place(operand.name, line=operand.line(0 if all_rows_share_a_line else row))
        # `start` is empty, unless this part was cut from a running script's batch. It then says where the cut begins.
        sample_start = without(self.input_part.start, self.fit.reduced_axes)
        index = _index_in_batch(self.row_index(row), sample_start)
        return self._with_batch_or_file(Place(operand.name, row=index))

    def place(self, role: Role, row: int, column: int = 0) -> Place:
        """Says where the value in this row and column of a block stands in the operand that it came from."""
        index = self._index_in_operand(role, self._full_index(role, row, column))
        return self._with_batch_or_file(self.operands[role].place(index))

    def _index_in_operand(self, role: Role, full_index: Shape) -> Shape:
        """Turns an index with an entry for each axis of the predictions into one for the operand as the user has it."""
        shape, reduced_axes = self.operands[role].shape, self.fit.reduced_axes
        sample_start = self.input_part.start  # empty, unless this part was cut from a running script's batch
        lacks_the_class_axis = len(shape) < len(full_index)  # as class indices do
        if sample_start and lacks_the_class_axis:
            return _index_in_batch(without(full_index, reduced_axes), without(sample_start, reduced_axes))
        index = reindexed(full_index, self.fit.aligned_shapes[role], shape, for_size_one=0)
        return _index_in_batch(index, sample_start)

    def _with_batch_or_file(self, place: Place) -> Place:
        """Adds a script's batch number to a place or, where this part joins several files, names the right one."""
        find_file_and_row = self.input_part.origin
        is_in_this_part = place.name == self.part_name  # and not in a file beside it, such as one of weights
        if find_file_and_row and is_in_this_part and place.row:
            file, row = find_file_and_row(place.row[0])
            return place._replace(name=file, row=(row,))
        return place._replace(batch=self.input_part.batch)

    def _full_index(self, role: Role, row: int, column: int) -> Shape:
        """Turns a row and a column into an index with an entry for each axis of the predictions.

        For logits of shape (N, C, H, W), the row gives n, h and w, and the column gives c.
        """
        if self.fit.is_elementwise:
            index, column_axes = [row], range(1, len(self.fit.pred_shape))
        else:
            index, column_axes = unravel(row, self.positions_shape), self.fit.reduced_axes
        row_shape = self.operand_row_shape(role) if self.loss.shape.row_is_a_sample else self.fit.row_shape
        for axis, entry in zip(column_axes, unravel(column, row_shape)):
            index.insert(axis, entry)
        time_axis = self.shifted_axis(role)
        if time_axis is not None:  # the label was read from one place ahead
            index[time_axis] += 1
        return tuple(index)


def reindexed(index: Sequence[T], old_shape: Shape, new_shape: Shape, for_size_one: T) -> tuple[T, ...]:
    """Converts an index into `old_shape` to one into `new_shape`, which differs from it only by axes of size 1.

    The entry for each such axis is `for_size_one`. So (4, 0) in the shape (32, 1) becomes (4,) in the shape (32,).
    """
    entries = iter([entry for entry, size in zip(index, old_shape) if size != 1])
    # The other axes come in the same order in both shapes, so each takes the next entry.
    return tuple(for_size_one if size == 1 else next(entries, for_size_one) for size in new_shape)


def _index_in_batch(index: Shape, sample_start: Shape) -> Shape:
    """Turns an index in a sample of a batch into one in the whole batch. With no sample, it stays as it is."""
    return tuple(entry + start for entry, start in zip(index, sample_start)) if sample_start else index
