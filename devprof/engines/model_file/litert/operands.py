"""The shapes and values of an operator's inputs, as far as they are known when its outputs are sized."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.litert.graph import ABSENT, LiteOperator
from devprof.engines.simulation.folding import Numbers


class ValueOnlyAtRunTime(LookupError):
    """An input's numbers were asked for, and they come from the model's data."""


@dataclass(frozen=True)
class LiteOperands:
    """An operator with its inputs, which are asked for by position.

    `values` has the small tensors that are constants, or follow from shapes.
    """

    operator: LiteOperator
    shapes: Mapping[int, Shape]
    values: Mapping[int, Numbers]

    @property
    def positions(self) -> range:
        return range(len(self.operator.inputs))

    @property
    def output_count(self) -> int:
        return len(self.operator.outputs)

    def has(self, position: int) -> bool:
        return position in self.positions and self.operator.inputs[position] != ABSENT

    def shape(self, position: int) -> Shape:
        return self.shapes[self.operator.inputs[position]]

    def value(self, position: int) -> Numbers:
        index = self.operator.inputs[position]
        if index not in self.values:
            raise ValueOnlyAtRunTime
        return self.values[index]

    def integers(self, position: int) -> tuple[int, ...]:
        return tuple(int(number) for number in self.value(position).flat)

    def option(self, name: str) -> int:
        return self.operator.options.get(name, 0)

    def slices(self) -> tuple[Any, ...]:
        """Returns the index that numpy takes for a STRIDED_SLICE."""
        index: list[Any] = []
        bounds = zip(self.integers(1), self.integers(2), self.integers(3), strict=True)
        for axis, (begin, end, stride) in enumerate(bounds):
            bit = 1 << axis
            if self.option("EllipsisMask") & bit:
                index.append(...)
            elif self.option("NewAxisMask") & bit:
                index.append(None)
            elif self.option("ShrinkAxisMask") & bit:
                index.append(begin)
            else:
                stop = begin + end if self.option("Offset") else end
                from_start, to_end = self.option("BeginMask") & bit, self.option("EndMask") & bit
                index.append(slice(None if from_start else begin, None if to_end else stop, stride))
        return tuple(index)
