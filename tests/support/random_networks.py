"""Seeded networks of stripenet's kernels, with odd sizes, halos, strides, several planes and shortcuts."""

import random
from typing import NamedTuple

from support.stripenet import stripenet

_MAIN = """#include <cstdio>
#include "network.h"
static float input[{inputs}], output[{outputs}];
int main() {{
  Network network;
  network.init();
  for (int turn = 0; turn < 2; turn++) {{
    for (int i = 0; i < {inputs}; i++) input[i] = weight(i * 7 + turn) / 2;
    network.run(input, output);
    std::fwrite(output, sizeof output, 1, stdout);
  }}
}}
"""


class _Tensor(NamedTuple):
    name: str
    height: int
    width: int
    channels: int
    packed: bool = False

    @property
    def values(self):
        return self.height * self.width * self.channels

    @property
    def shape(self):
        if self.packed:
            return f"{{{self.channels // 32}, {self.height}, {self.width}, 2, 32}}"
        return f"{{1, {self.height}, {self.width}, {self.channels}}}"


class _Writer:
    def __init__(self):
        self.members, self.init, self.free, self.run = [], [], [], []

    def layer(self, function, given, *, arguments="{given}, {made}", **changes):
        made = given._replace(name=f"layer{len(self.members)}", **changes)
        element, layout = ("QUANTIZED_PACKED", "ChHWBCl") if made.packed else ("float", "NHWC")
        self.members.append(f"{element} *{made.name}_raw = 0;")
        self.init.append(f"{made.name}_raw = new {element}[{made.values // (16 if made.packed else 1)}]();")
        self.free.append(f"delete[] {made.name}_raw;")
        self.run.append(f"TensorView<{element}, MemoryLayout::{layout}> {made.name}({made.name}_raw, {made.shape});")
        self.run.append(f"func_{function}({arguments.format(given=given.name, made=made.name)});")
        return made

    def _parameters(self, given, channels, side, padding, stride):
        height, width = ((size + 2 * padding - side) // stride + 1 for size in (given.height, given.width))
        fields = {
            "input_height": given.height,
            "input_width": given.width,
            "input_channels": given.channels,
            "output_height": height,
            "output_channels": channels,
            "kernel_height": side,
            "kernel_width": side,
            "padding": padding,
            "stride_along_height": stride,
        }
        self.run += [f"conv.{field} = {value};" for field, value in fields.items()]
        return {"height": height, "width": width, "channels": channels}

    def convolution(self, given, channels, side, padding, stride=1):
        shape = self._parameters(given, channels, side, padding, stride)
        self.run.append("conv.temporary_buf = conv_tmp_buffer.get();")
        weights = f"Floats(weights, {{{{{channels}, {side}, {side}, {given.channels}}}}})"
        return self.layer("Conv2D", given, arguments=f"{{given}}, {weights}, {{made}}, conv", **shape)

    def binary(self, given, channels, side, *, packed):
        shape = self._parameters(given, channels, side, side // 2, 1)
        self.run += [
            "conv.temporary_buf = qconv_tmp_buffer.get();",
            "binary.normal_conv_params = conv;",
            "binary.device_input_buf = device_input_buf;",
            "binary.device_output_buf = device_output_buf;",
            f"binary.thresholds = {'thresholds' if packed else 'nullptr'};",
        ]
        function = "QuantizedConv2DWithThreshold" if packed else "QuantizedConv2D"
        return self.layer(function, given, arguments="{given}, {made}, binary", packed=packed, **shape)

    def quantize(self, given):
        arguments = "{given}, {made}, quantize_tmp_buffer.get()"
        return self.layer("LinearMidTreadHalfQuantizer", given, arguments=arguments, packed=True)

    def resample(self, function, given, height, width, channels):
        return self.layer(
            function, given, arguments="{given}, {made}, 2, 2", height=height, width=width, channels=channels
        )


def _packed_layer(writer, chance, last):
    _, height, width, channels, _ = last
    if channels == 128:
        if chance.random() < 0.5:
            return writer.resample("DepthToSpace", last, 2 * height, 2 * width, 32)
    elif channels == 32 and height % 2 == width % 2 == 0 and chance.random() < 0.6:
        return writer.resample("ExtractImagePatches", last, height // 2, width // 2, 128)
    return writer.binary(last, chance.choice([32, 64, 128]), chance.choice([1, 3]), packed=True)


def _layers(writer, chance, image):
    window = chance.choice([(1, 0), (3, 1), (5, 2), (3, 0, 2), (7, 3, 2), (4, 1, 3)])
    first = writer.convolution(image, chance.choice([32, 64]), *window)
    last = writer.quantize(writer.layer("BatchNormalization", first))
    if chance.random() < 0.4:
        branch = writer.binary(last, first.channels, 3, packed=False)
        last = writer.quantize(writer.layer("Add", branch, arguments=first.name + ", {given}, {made}"))
    for _ in range(chance.randint(0, 4)):
        last = _packed_layer(writer, chance, last)
    last = writer.layer("Relu", writer.binary(last, 32, chance.choice([1, 3]), packed=False))
    return writer.convolution(last, chance.choice([6, 16]), *chance.choice([(1, 0), (3, 1)]))


def random_network(folder, seed):
    """Writes a project whose program prints its output for two inputs, and returns its folder."""
    chance, writer, project = random.Random(seed), _Writer(), stripenet(folder)
    image = _Tensor("image", chance.choice([37, 44, 52, 61]), chance.choice([12, 15, 20]), 3)
    result = _layers(writer, chance, image)
    members, init, free, run = ("\n  ".join(lines) for lines in vars(writer).values())
    (project / "include/network.h").write_text(f"""#pragma once
#include <memory>
#include "basics.h"
class Network {{
 public:
  ~Network();
  bool init();
  bool run(float *network_input, float *network_output);
 private:
  {members}
  QUANTIZED_PACKED *device_input_buf = 0;
  short *device_output_buf = 0;
  std::unique_ptr<BYTE[]> qconv_tmp_buffer;
  std::unique_ptr<BYTE[]> conv_tmp_buffer;
  std::unique_ptr<BYTE[]> quantize_tmp_buffer;
  const int input_shape[4] = {image.shape};
  const int output_shape[4] = {result.shape};
}};
""")
    (project / "src/network.cpp").write_text(f"""#include "network.h"
#include "binary_conv.h"
static float weights[10000];
static const short thresholds[3] = {{-4, 0, 4}};
Network::~Network() {{
  {free}
  delete[] device_input_buf;
  delete[] device_output_buf;
}}
bool Network::init() {{
  device_input_buf = new QUANTIZED_PACKED[100000]();
  device_output_buf = new short[1000000]();
  qconv_tmp_buffer = std::make_unique<BYTE[]>(2000000);
  conv_tmp_buffer = std::make_unique<BYTE[]>(2000000);
  quantize_tmp_buffer = std::make_unique<BYTE[]>(100000);
  {init}
  for (std::size_t i = 0; i < 10000; i++) weights[i] = weight(i);
  return true;
}}
bool Network::run(float *network_input, float *network_output) {{
  convolution_parameters conv;
  binary_convolution_parameters binary;
  Floats image(network_input, {image.shape});
  {run}
  std::copy({result.name}.data(), {result.name}.data() + {result.values}, network_output);
  return true;
}}
""")
    (project / "mains/main.cpp").write_text(_MAIN.format(inputs=image.values, outputs=result.values))
    basics = project / "include/basics.h"
    basics.write_text(basics.read_text().replace("BUFFER_PER_LAYER = 30000", "BUFFER_PER_LAYER = 60000"))
    return project
