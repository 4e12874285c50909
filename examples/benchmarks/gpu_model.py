"""Compile workloads for an H100 with XLA's real GPU compiler, on a machine without a GPU, and count what they launch.

`make gpu-model` installs the compiler in a folder of its own, and runs this.

Nothing runs. Kernels, bytes and scratch memory are the compiler's. The time is a roofline model: each kernel takes the
longest of a launch, its bytes at the card's bandwidth, and its products at the float32 rate. It knows nothing of
caches, occupancy or autotuning, so it compares programs and is no measurement.
"""

import argparse
import math
import os
import re
import statistics
from typing import NamedTuple

import jax
import jax.extend.mlir.ir
from catalogue import add_choice, chosen, load_workload
from jax.experimental import topologies
from jax.extend.backend import get_compile_options
from jaxlib.xla_client import DeviceList

import autodiff as ad

LAUNCH_S, BYTES_PER_S, FLOPS_PER_S = 2e-6, 3e12, 5e13
H100 = """
gpu_device_info {
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 cuda_compute_capability { major: 9 }
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 84929347584 memory_bandwidth: 3352320000000
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 8 }
"""
FREE = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier"}
INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*?)\)(?:, (.*))?$")


class Cost(NamedTuple):
    kernels: int
    traffic: int
    flops: int
    seconds: float


def shapes(text):
    """Bytes per entry and shape of each array in an HLO type. Byte arrays are a library's workspace."""
    found = re.findall(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]", text)
    return [
        (1 if kind == "pred" else int(re.sub(r"\D", "", kind)) // 8, [int(n) for n in shape.split(",") if n])
        for kind, shape in found
        if kind != "s8"
    ]


def size(text):
    return sum(width * math.prod(shape) for width, shape in shapes(text))


def computations(hlo):
    found = {}
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            body = found.setdefault("entry" if header[1] else header[2], [])
        elif found and (instruction := INSTRUCTION.match(line)):
            body.append(instruction.groups(""))
    return found


def cost(module, name="entry"):
    types = {result: type_ for result, type_, *_ in module[name]}
    parts = [Cost(0, 0, 0, 0)]
    for _, type_, op, operands, rest in module[name]:
        inputs = [types[x] for x in re.findall(r"%([^\s,]+)", operands)]
        if op == "while":
            trips = re.search(r'known_trip_count":\{"n":"(\d+)"', rest)
            once = cost(module, re.search(r"body=%([^\s,]+)", rest)[1])
            parts.append(Cost(*[x * (int(trips[1]) if trips else 1) for x in once]))
        elif op not in FREE:
            flops = cost(module, re.search(r"calls=%([^\s,]+)", rest)[1]).flops if op == "fusion" else 0
            if summed := re.search(r'lhs_contracting_dim(?:s=\{|ensions":\[)([\d,"]*)', rest):
                depth = math.prod(shapes(inputs[0])[0][1][int(axis)] for axis in re.findall(r"\d+", summed[1]))
                flops += 2 * depth * math.prod(shapes(type_)[0][1])
            traffic = size(type_) + sum(map(size, inputs))
            parts.append(Cost(1, traffic, flops, max(LAUNCH_S, traffic / BYTES_PER_S, flops / FLOPS_PER_S)))
    return Cost(*map(sum, zip(*parts)))


def compile_for_gpu(stablehlo):
    """The program's cost, and its scratch memory in bytes."""
    (device,) = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1").devices
    module = jax.extend.mlir.ir.Module.parse(stablehlo, jax.interpreters.mlir.make_ir_context())
    compiled = device.client.compile(module, DeviceList((device,)), get_compile_options(1, 1))
    found = cost(computations(compiled.hlo_modules()[0].to_string()))
    return found, compiled.get_compiled_memory_stats().temp_size_in_bytes


def compare(name, load):
    """Print each contender's cost, and return the modelled speed-up over the best of JAX."""
    steps = ({"jax, same code": load.step(jax)} if load.nests_elsewhere else {}) | load.rewrites
    lowered = lambda step: jax.jit(step).trace(*load.args).lower(lowering_platforms=("cuda",))
    with jax.default_matmul_precision("highest"):
        texts = {contender: lowered(step).as_text() for contender, step in steps.items()}
    texts["autodiff"] = ad.make_program(load.step(ad))(*load.args).stablehlo("cuda")
    print(name)
    seconds = {}
    for contender, text in texts.items():
        found, scratch = compile_for_gpu(text)
        seconds[contender] = found.seconds
        print(
            f"  {contender:22} {found.kernels:5} kernels {found.traffic / 1e6:8.0f} MB moved"
            f" {found.flops / 1e9:7.1f} GFLOP {scratch / 1e6:7.0f} MB scratch   model {found.seconds * 1e3:7.3f} ms",
            flush=True,
        )
    ours = seconds.pop("autodiff")
    print(f"  modelled speed-up on the best of JAX: {min(seconds.values()) / ours:.2f}x")
    return min(seconds.values()) / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_choice(parser)
    options = parser.parse_args()
    # The plugin only compiles, so it needs neither a device nor CUDA's libraries.
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    ratios = [compare(name, load_workload(name, options.points)) for name in chosen(parser, options.names)]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
