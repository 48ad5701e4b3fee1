"""An even sample of the rows, on which a constant or a temperature can be searched for after the pass."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from lossctl.engine.block import Block
from lossctl.engine.label_sums import has_column_constants
from lossctl.engine.plan import Plan
from lossctl.engine.statistic import ScoredBlock, Statistic

# A search scores the sample some dozens of times, which with these many values stays a small part of a large run.
_SAMPLED_LABELS, _SAMPLED_LOGITS = 1 << 17, 1 << 19


class Sample(Statistic):
    """Every row of a small input, and one in every `stride` of a large one. The stride is a power of two."""

    blocks: tuple[Block, ...] = ()
    stride: int = 1

    @classmethod
    def of(cls, scored: ScoredBlock) -> Self:
        """Samples one block. The stride is chosen so that the sample of the whole input stays within `_most_values`."""
        plan = scored.plan
        block = scored.block._replace(metadata={})  # the ids would only take memory
        if plan.fit.is_elementwise and not has_column_constants(plan):
            block = _as_one_column(block)
        if plan.open_ended:  # the input's length is unknown, so `__add__` raises the stride as blocks come in
            stride = 1
        else:
            times_too_many = math.prod(plan.fit.pred_shape) // _most_values(plan)
            stride = 2 ** times_too_many.bit_length()  # the next power of two above it
        return cls(blocks=(_thinned(block, stride),), stride=stride)

    def __add__(self, later: Self) -> Self:
        """Joins two samples at the larger of their strides, and doubles that if they hold too many values."""
        stride = max(self.stride, later.stride)
        blocks = self._blocks_at(stride) + later._blocks_at(stride)
        values = sum(block.pred.size for block in blocks)
        if len(blocks) > 1 and values > _most_values(blocks[0].plan):
            return type(self)(blocks=(_thinned(_joined(blocks), 2),), stride=2 * stride)
        return type(self)(blocks=tuple(blocks), stride=stride)

    def _blocks_at(self, stride: int) -> list[Block]:
        """Thins the blocks out to a stride at least as large as their own, and drops those that have no row left."""
        thinned = (_thinned(block, stride // self.stride) for block in self.blocks)
        return [block for block in thinned if len(block.pred)]

    def as_block(self) -> Block | None:
        """Joins the sampled rows, if there are any."""
        return _joined(self.blocks) if self.blocks else None


def _most_values(plan: Plan) -> int:
    return _SAMPLED_LOGITS if plan.scale else _SAMPLED_LABELS


def _as_one_column(block: Block) -> Block:
    """Flattens each operand from (rows, width) to (values, 1), so that single values can be sampled."""
    columns = {role: np.broadcast_to(array, block.pred.shape).reshape(-1, 1) for role, array in block.arrays.items()}
    return block._replace(arrays=columns)


def _thinned(block: Block, stride: int) -> Block:
    """Keeps one row in every `stride`.

    A block may have fewer rows than that, so the start varies from block to block, by a hash that every run repeats.
    """
    if stride == 1:
        return block
    start = hash((block.first_row, block.first_column, block.plan.part_number, stride)) % stride
    return block.with_arrays({role: array[start::stride].copy() for role, array in block.row_arrays.items()})


def _joined(blocks: Sequence[Block]) -> Block:
    """Makes one block of the rows of them all."""
    arrays = {role: np.concatenate([block.arrays[role] for block in blocks]) for role in blocks[0].row_arrays}
    return blocks[0].with_arrays(arrays)
