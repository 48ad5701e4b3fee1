"""From opened operands to a plan: settles how their shapes fit."""

import math
from dataclasses import replace

import numpy as np

from lossctl.bind.binding import Binding, RowMetadata
from lossctl.bind.parts import Part
from lossctl.checks.keys import early_key_mismatch
from lossctl.checks.shapes import tables
from lossctl.checks.shapes.arrange import arrange, fits_cleanly, lacks_class_axis
from lossctl.checks.shapes.misfits import OperandPreview, Previews
from lossctl.checks.usage import require_usable_options, unmatched_names
from lossctl.core.codes import Code
from lossctl.core.diagnostics import fix
from lossctl.core.errors import Findings, LossError, failure
from lossctl.core.options import Options
from lossctl.core.roles import Role
from lossctl.core.shapes import UNKNOWN
from lossctl.core.words import counted, format_number, joined_names, listed
from lossctl.engine.plan import Plan
from lossctl.engine.tiles import streams_suffice
from lossctl.losses.shape_rules import Fit
from lossctl.read.cells import normalized_name
from lossctl.read.operand import Operand, Stream
from lossctl.request import Request


def prepare(part: Part, binding: Binding, findings: Findings) -> Plan:
    """Fits the operands' shapes to the loss, and returns the plan for the pass.

    A table's length is unknown until its end. It is taken on trust here, and `confirm` checks it afterwards.
    """
    request = part.request
    findings.add(early_key_mismatch(binding))
    _keep_samples(binding.metadata)
    binding = _in_usual_layout(request, binding)
    findings.add(unmatched_names(request, binding))

    fit = fits_cleanly(request, _previews(request, binding, _known_length(request, binding)))
    if fit is None or _needs_true_shapes(_plan(part, binding, fit)):
        binding = binding.materialized()  # copies each stream to its end, which gives its true length
        fit = _fit_or_raise(request, binding, findings)

    require_usable_options(request, binding, fit)
    findings.add(tables.integer_pairs(binding, fit))
    return _plan(part, binding._replace(metadata=_fitting_metadata(binding.metadata, fit)), fit)


def _keep_samples(metadata: RowMetadata) -> None:
    """Saves the first rows of the columns that are checked after the pass. By then a stream has moved past them."""
    for column in (*metadata.shared_keys, metadata.input_ids):
        if column:
            _ = column.sample  # a cached property, so reading it saves it


def _in_usual_layout(request: Request, binding: Binding) -> Binding:
    """Rearranges operands that come in another layout than the loss computes on: ctc's targets, and masks."""
    if Role.TARGET_LENGTHS in binding.operands:
        return _with_padded_targets(binding)
    if request.loss.shape.per_class and (request.options.label_maps or request.options.channels_last):
        from lossctl.bind.masks import with_classes_on_axis_1

        return with_classes_on_axis_1(request, binding)
    return binding


def _known_length(request: Request, binding: Binding) -> int:
    """Returns the number of rows of the first operand that states one. A length of 1 may broadcast, so is skipped."""
    for spec in request.loss.inputs:
        shape = binding.operands[spec.role].shape
        if shape and shape[0] not in (1, UNKNOWN):
            return shape[0]
    return UNKNOWN


def _needs_true_shapes(plan: Plan) -> bool:
    """Whether the streams must first be copied, because the pass cannot take their rows as they come."""
    if plan.options.shift:  # a row's label may then stand in the next block
        return True
    if lacks_class_axis(plan.request, plan.operands[Role.PRED].possible_shapes()[0]):  # it needs reshaping as a whole
        return True
    has_streams = any(isinstance(operand.values, Stream) for operand in plan.operands.values())
    return has_streams and not streams_suffice(plan)


def _plan(part: Part, binding: Binding, fit: Fit) -> Plan:
    """Makes a plan of the operands that have a place in the fit. An unused mask of another shape has none."""
    fitting = {role: operand for role, operand in binding.operands.items() if role in fit.operand_shapes}
    return Plan(part, binding._replace(operands=fitting), fit)


def _with_padded_targets(binding: Binding) -> Binding:
    """Pads ctc's targets if they stand end to end: [1, 2, 3] with the lengths [2, 1] becomes [[1, 2], [3, 0]]."""
    pred, targets, lengths = (binding.operands[role] for role in (Role.PRED, Role.LABELS, Role.TARGET_LENGTHS))
    is_a_batch = len(pred.shape) >= 3  # (T, N, C); for a lone sequence, one list of targets is right as it is
    are_end_to_end = len(targets.possible_shapes()[0]) == 1
    if not (is_a_batch and are_end_to_end):
        return binding
    targets, lengths = targets.materialized(), lengths.materialized()
    labels, counts = (operand.rows(slice(None)).ravel() for operand in (targets, lengths))
    if counts.sum() != len(labels) or counts.min(initial=0) < 0:
        total = f"the lengths in {lengths.name} add up to {format_number(counts.sum())}"
        message = f"{targets.name} holds {counted(len(labels), 'label')} in one list, but {total}"
        raise failure(Code.SHAPE_MISMATCH, message)
    longest = max(counts.max(initial=0), 1)
    has_label = np.arange(longest) < counts[:, None]
    padded = np.zeros(has_label.shape, labels.dtype)
    padded[has_label] = labels
    targets = replace(targets, values=padded, from_table=False, line=None)
    return binding._replace(operands=binding.operands | {Role.LABELS: targets, Role.TARGET_LENGTHS: lengths})


def require_alike(first: Plan, later: Plan) -> None:
    """Raises unless two parts of one input have the same axes, and the same classes in the same order."""

    def contrast(in_first: str, in_later: str) -> str:
        return f"the predictions are {in_first} in {first.part_name}, but {in_later} in {later.part_name}"

    if _shared_structure(first) != _shared_structure(later):
        raise failure(Code.SHAPE_MISMATCH, contrast(_shape_as_known(first), _shape_as_known(later)))
    if not first.binding.containers[0].named:  # without a header, the columns have no order to compare
        return
    first_columns, later_columns = first.operands[Role.PRED].columns, later.operands[Role.PRED].columns
    if list(map(normalized_name, first_columns)) != list(map(normalized_name, later_columns)):
        remedy = fix("read the same columns in each file", Options.pred.to(joined_names(first_columns)))
        raise failure(Code.COLUMN_ORDER, contrast(listed(first_columns), listed(later_columns)), remedy)


def _shared_structure(plan: Plan) -> tuple[int, int | None, bool]:
    """Returns what all parts must share: the number of axes, the number of classes, and the kind of labels."""
    has_classes = plan.loss.by_class or plan.loss.shape.per_class or plan.reduces_by_column
    class_count = plan.class_count if has_classes else None
    return len(plan.fit.pred_shape), class_count, plan.fit.labels_are_indices


def _shape_as_known(plan: Plan) -> str:
    return str(plan.binding.shapes()[Role.PRED.key]).replace("None", "…")


def confirm(plan: Plan, findings: Findings) -> Plan:
    """Reads every operand to its end, and returns the plan for their true shapes. It raises if those do not fit."""
    for operand in plan.operands.values():
        operand.finish()
    _add_notes(plan.binding, findings)
    findings.add(tables.blank_lines(plan.binding))
    sizes_are_as_planned = all(
        math.prod(plan.operands[role].shape) == math.prod(shape) for role, shape in plan.fit.operand_shapes.items()
    )
    if sizes_are_as_planned:
        return plan
    # The pass has been made with the planned shapes, so --force cannot excuse a misfit now.
    return Plan(plan.input_part, plan.binding, _fit_or_raise(plan.request, plan.binding, Findings(force=False)))


def _add_notes(binding: Binding, findings: Findings) -> None:
    """Passes on what the readers had to say about the files."""
    for container in binding.containers:
        for note in container.notes:
            findings.add(note)


def _previews(request: Request, binding: Binding, length: int = UNKNOWN) -> Previews:
    """Describes each operand for the shape checks. A table whose length is unknown is taken to have `length` rows."""
    previews = {}
    for role, operand in binding.operands.items():
        shapes = [(length, *shape[1:]) if shape[:1] == (UNKNOWN,) else shape for shape in operand.possible_shapes()]
        if request.as_column:  # --expect is trying the mistake of (N, 1) against (N,), so no other shape may be taken
            shapes = [(math.prod(shapes[0]), 1) if role is Role.PRED else shapes[0]]
        previews[role] = OperandPreview(operand.name, shapes, operand.sample, operand.selector)
    return previews


def _fit_or_raise(request: Request, binding: Binding, findings: Findings) -> Fit:
    """Returns how the shapes fit. Where they do not, the error also says how a table may have been misread."""
    try:
        return arrange(request, _previews(request, binding), findings)
    except LossError as misfit:
        _add_notes(binding, findings)
        raise LossError(tables.with_table_hints(request, binding, misfit.cause)) from None


def _fitting_metadata(metadata: RowMetadata, fit: Fit) -> RowMetadata:
    """Drops the ids, keys and other columns that have no entry for each index of the predictions' axis 0.

    It raises if the column of --by is one of them. `unit` is left alone, since it was made from the rows themselves.
    """

    def fits(column: Operand) -> bool:
        axis_0_has_rows = bool(fit.pred_shape) and fit.class_axis != 0
        return axis_0_has_rows and bool(column.shape) and column.shape[0] in (fit.pred_shape[0], UNKNOWN)

    def if_it_fits(column: Operand | None) -> Operand | None:
        return column if column and fits(column) else None

    if metadata.group and not fits(metadata.group):
        raise failure(Code.USAGE, "--by needs one value for each row of the predictions")
    passthrough = metadata.passthrough
    # A filter copies columns such as ids to its output. Beside a vector they fit even if axis 0 holds the classes, as
    # when softmax is taken down one column of a table.
    is_beside_a_vector = passthrough is not None and fit.pred_shape == (passthrough.shape[0],)
    # Two models' shared keys are compared by their order in this list, so none can be dropped alone.
    shared_keys = metadata.shared_keys if all(map(fits, metadata.shared_keys)) else ()
    return metadata._replace(
        key=if_it_fits(metadata.key),
        id=if_it_fits(metadata.id),
        shuffled_ids=if_it_fits(metadata.shuffled_ids),
        input_ids=if_it_fits(metadata.input_ids),
        shared_keys=shared_keys,
        passthrough=passthrough if is_beside_a_vector else if_it_fits(passthrough),
        keys=[pair for pair in metadata.keys if all(map(fits, pair))],
    )
