"""Writes the loop in which a run of layers works on a few rows at a time."""

from collections.abc import Iterator

from devprof.base.units import plural
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.shrink.planning.bands import Band, BandedLayer
from devprof.engines.blueoil.shrink.planning.outline import LayerOutput, Operation
from devprof.engines.blueoil.shrink.planning.rows import Rows
from devprof.engines.blueoil.shrink.planning.slots import gathered_name, scattered_name
from devprof.engines.blueoil.shrink.rewriting.edits import comment, indented
from devprof.engines.blueoil.shrink.rewriting.layer_calls import CallWriter, RowsWritten


def _axis(tensor: LayerOutput | None) -> str:
    """Returns the helpers' template argument for a tensor, which is needed unless its rows are the second axis."""
    return "<0>" if tensor and tensor.height_axis == 0 else ""


def _is_convolution(operation: Operation) -> bool:
    return operation.kind in ("float-convolution", "binary-convolution")


class BandLoop:
    """Writes one band's loop. It stands where the last of its calls did, as the views are declared on the way there."""

    def __init__(self, band: Band, calls: CallWriter) -> None:
        self._band, self._calls, self._outline = band, calls, calls.outline
        self._rows: dict[Rows, str] = {}

    def kept_parameters(self, step: int) -> str:
        """Returns the line that keeps a convolution's parameters for the loop, in the place of its call."""
        operation = self._outline.operations[step]
        if not _is_convolution(operation):
            return ""
        return f"auto parameters{step} = {self._outline.text(operation.arguments[-1])};\n"

    def _name(self, rows: Rows) -> str:
        return self._rows.setdefault(rows, f"rows{len(self._rows) + 1}")

    def _input(self, layer: BandedLayer, name: str, lines: list[str]) -> str:
        """Returns the view of the rows that a layer reads of an input, and adds the lines that put them there."""
        tensor, rows = self._outline.outputs.get(name), self._name(layer.reads)
        axis, band, origin = _axis(tensor), name, "0"
        if tensor and self._band.holds(tensor.first):
            held = self._band.layer(tensor.first).writes
            band, origin = f"band{tensor.first}", f"{self._name(held)}.first"
            if held == layer.reads:
                return band
        if layer.gathered:
            address = self._calls.address(gathered_name(self._outline.operations[layer.step]))
            start = f"moved_to({address}, {name})"
        elif layer.compacted:
            start = band
        else:
            return f"rows_of{axis}({band}, {rows}{'' if band == name else f', {origin}'})"
        lines.append(f"const auto input{layer.step} = rows_of{axis}({start}, {rows}, {rows}.first);\n")
        lines.append(f"copy_rows{axis}({band}, {origin}, input{layer.step}, {rows}.first, {rows});\n")
        return f"input{layer.step}"

    def _output(self, layer: BandedLayer, output: LayerOutput) -> str:
        function, view = "band_of", output.name
        if layer.scattered:
            view = f"moved_to({self._calls.address(scattered_name(self._outline.operations[layer.step]))}, {view})"
        elif layer.step == self._band.last:
            function = "rows_of"
        return f"{function}{_axis(output)}({view}, {self._name(layer.writes)})"

    def _heights(self, layer: BandedLayer, operation: Operation) -> Iterator[str]:
        inner = ".normal_conv_params" if operation.kind == "binary-convolution" else ""
        for side, rows in (("input", layer.reads), ("output", layer.writes)):
            yield f"parameters{layer.step}{inner}.{side}_height = {self._name(rows)}.count;\n"

    def _layer(self, layer: BandedLayer) -> str:
        step, operation = layer.step, self._outline.operations[layer.step]
        output, instrumenter = self._outline.outputs[operation.name], self._calls.instrumenter
        lines = [instrumenter.before(step)]
        inputs = operation.inputs or (self._outline.text(operation.arguments[0]),)
        renamed = {name: self._input(layer, name, lines) for name in inputs}
        renamed[output.name] = band = f"band{step}"
        lines.append(f"const auto {band} = {self._output(layer, output)};\n")
        if _is_convolution(operation):
            renamed[self._outline.text(operation.arguments[-1])] = f"parameters{step}"
            lines += self._heights(layer, operation)
        held, needed = self._name(layer.writes), self._name(layer.needed)
        after = instrumenter.after(step, RowsWritten(band, held, needed))
        lines += [self._calls.loans.get(operation.statement, ""), self._calls.call(step, renamed), after, "\n"]
        if layer.scattered:
            lines.append(f"copy_rows{_axis(output)}({band}, {held}.first, {output.name}, 0, {needed});\n")
        return "".join(lines)

    def text(self) -> str:
        body = "".join(map(self._layer, self._band.layers))
        declarations = "using namespace network_arena;\n"
        for rows, name in self._rows.items():
            if name in identifiers(body):
                start = f"{rows.step} * part" + (f" - {-rows.start}" if rows.start else "")
                declarations += f"const Rows {name}({start}, {rows.end - rows.start}, {rows.height});\n"
        reason = f"{plural(self._band.layers[-1].needed.step, 'row')} at a time"
        if any(layer.writes != layer.needed for layer in self._band.layers):
            reason += ". The rows around them that a layer reads are computed again"
        return (
            f"{comment(reason + '.')}for (int part = 0; part < {self._band.parts}; part++) {{\n"
            f"{indented(declarations + body, '  ')}}}\n"
        )
