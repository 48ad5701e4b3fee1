"""A request whose operands have been opened and found to fit."""

import math

from lossctl.bind.binding import Binding
from lossctl.core.arrays import Shape
from lossctl.core.roles import Role, Scale
from lossctl.core.shapes import UNKNOWN, unravel
from lossctl.losses.record import PROBABILITY, Input, Range, Rule
from lossctl.losses.shape_rules import Fit
from lossctl.request import Request

ROUNDING = 1e-3  # how far outside [0, 1] arithmetic can leave a probability
_WITH_THE_LABELS = (Role.LABELS, Role.SAMPLE_WEIGHT)


class Plan:
    """All that the pass needs to know. It is shared between threads, and never changes."""

    def __init__(self, request: Request, binding: Binding, fit: Fit) -> None:
        self.request, self.binding, self.fit = request, binding, fit
        self.loss, self.options, self.scale, self.reduction = (
            request.loss,
            request.options,
            request.scale,
            request.reduction,
        )
        self.operands, self.classes = binding.operands, binding.classes
        self.positions = fit.positions
        self.time_axis: int | None = None  # with --shift, the axis along which the labels run one ahead
        if self.options.shift:
            self.time_axis = max(axis for axis in range(len(fit.shape)) if axis not in fit.axes)
            self.positions = (*self.positions[:-1], max(self.positions[-1] - 1, 0))
        rules = {spec.role: spec.rule for spec in (*self.loss.inputs, *self.loss.weights)}
        self.rules = {role: rules.get(role, Rule.ROWS) for role in self.operands}
        self.unit = 1 / math.log(2) if self.options.bits else 1.0
        self.parameters = {option.name: self.options.value(option) for option in self.loss.options}

    @property
    def open_ended(self) -> bool:
        """Whether the number of rows is still unknown."""
        return self.positions[:1] == (UNKNOWN,)

    @property
    def rows_shape(self) -> Shape:
        """A row is a position for a loss with whole axes, and otherwise an index of axis 0."""
        return self.positions if self.fit.axes else self.positions[:1]

    def shifted_axis(self, role: Role) -> int | None:
        """The axis along which this operand is read one place ahead."""
        return self.time_axis if role in _WITH_THE_LABELS else None

    def valid(self, spec: Input) -> Range | None:
        """The values that an operand may hold, under this request's options."""
        if spec.role is Role.LABELS and self.fit.indexed:
            return None
        if spec.role is not Role.PRED or self.scale is not Scale.PROBS:
            return spec.valid
        valid = spec.valid or PROBABILITY
        if self.options.normalize:
            return valid._replace(text="0 or more", high=math.inf)
        return valid._replace(low=-ROUNDING, high=1 + ROUNDING) if self.options.clip else valid

    def class_name(self, index: int) -> str:
        names = self.classes.names
        return names[index] if len(names) == self.fit.width else str(index + self.options.one_based)

    def row_index(self, row: int) -> Shape:
        return tuple(unravel(row, self.rows_shape)) or (0,)

    def row_place(self, role: Role, row: int) -> str:
        """Where a row stands in the operand that it came from."""
        operand = self.operands[role]
        if operand.line and len(self.rows_shape) == 1 and self.fit.axis != 0:
            return f"{operand.name} line {operand.line(row)}"
        return f"{operand.name} row {','.join(map(str, self.row_index(row)))}"

    def place(self, role: Role, row: int, column: int = 0) -> str:
        """Where a block's value stands in the operand that it came from."""
        index = unravel(row, self.positions) if self.fit.axes else [row]
        start = self.fit.axes.start if self.fit.axes else 1
        index[start:start] = unravel(column, self.fit.row_shape)
        if (axis := self.shifted_axis(role)) is not None:
            index[axis] += 1
        operand = self.operands[role]
        along = iter([place for place, size in zip(index, self.fit.aligned[role]) if size != 1])
        return operand.place([0 if size == 1 else next(along, 0) for size in operand.shape])
