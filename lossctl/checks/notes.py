"""Things worth knowing about a result that is right."""

from typing import Self

from lossctl.checks.check import Check, Run, all_hold, in_unit_interval
from lossctl.core.codes import Code
from lossctl.core.diagnostics import Diagnostic, Fix, fix, note
from lossctl.core.roles import Role
from lossctl.core.words import counted
from lossctl.engine.statistic import ScoredBlock, Span
from lossctl.losses.binary import BCE
from lossctl.losses.numerics.activations import zero_or_one
from lossctl.losses.reductions import NONE

_FLOAT16_MAX = 65504


class Skipped(Check):
    """Notes how many rows --skip-missing has left out."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        if not run.label_census.skipped:
            return None
        skipped = counted(run.label_census.skipped, "row")
        return note(Code.SKIPPED, f"skipped {skipped} with a missing value, and kept {run.totals.rows:,}")


class LabelDtype(Check):
    """Notes labels that are stored in a dtype which PyTorch would refuse, such as int32 class indices."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        """Returns a note with the cast that PyTorch needs, if the labels are numbers in a dtype that it refuses."""
        plan, labels = run.plan, run.plan.operands.get(Role.LABELS)
        if labels is None or not plan.loss.pytorch:
            return None
        if labels.stored_dtype is None or labels.vocabulary:  # text has no dtype that PyTorch would see
            return None
        if plan.fit.labels_are_indices:
            # PyTorch takes class indices as int64, and as uint8 only for predictions of one or two axes.
            is_accepted = labels.dtype == "int64" or (labels.dtype == "uint8" and len(plan.fit.pred_shape) <= 2)
            conversion = "labels.long()"
        else:
            is_accepted = "float" in labels.dtype or not plan.loss.needs_float_labels
            conversion = "labels.float()"
        if is_accepted:
            return None
        message = f"{labels.name} is {labels.dtype}, which PyTorch refuses for these labels"
        return note(Code.LABEL_DTYPE, message, Fix("in PyTorch, convert them", pytorch=conversion))


class Float16Overflow(Check):
    """Notes float16 predictions whose sum or count is too large for float16, in which PyTorch would add them up."""

    def diagnose(self, run: Run) -> Diagnostic | None:
        plan = run.plan
        is_reduced_in_pytorch = plan.loss.pytorch and plan.reduction not in (None, NONE)
        is_float16 = plan.operands[Role.PRED].dtype == "float16"
        is_too_large = max(abs(run.totals.sum), run.totals.denominator) > _FLOAT16_MAX
        if not (is_reduced_in_pytorch and is_float16 and is_too_large):
            return None
        seen = "the input is float16, and the sum or count is above its limit of 65,504"
        remedy = Fix("in PyTorch, convert first", pytorch=f"{plan.loss.variable(Role.PRED, plan.scale)}.float()")
        return note(Code.FLOAT16_OVERFLOW, f"{seen}, so PyTorch may give inf or 0", remedy)


class MseOnClasses(Check):
    """Notes mse on probabilities and 0/1 labels, which is a fair score but a poor loss to train with."""

    code = Code.MSE_ON_CLASSES
    has_real_values: bool = False  # labels other than 0 and 1, or predictions outside [0, 1]
    has_probabilities: bool = False  # predictions between 0 and 1
    labels: Span = Span()

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        x, y = scored.block.pred, scored.block.labels
        if not (all_hold(y, zero_or_one) and all_hold(x, in_unit_interval)):
            return cls(has_real_values=True)
        return cls(labels=Span.of(y), has_probabilities=not all_hold(x, zero_or_one))

    def diagnose(self, run: Run) -> Diagnostic | None:
        if self.has_real_values or not self.has_probabilities or self.labels.ends != (0, 1):
            return None
        message = (
            "on probabilities and 0/1 labels this is the Brier score, which is fine for scoring; "
            "in training, its gradient fades where the model is confidently wrong"
        )
        return note(self.code, message, fix("for training, use bce", loss=BCE.name))
