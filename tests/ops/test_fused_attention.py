"""The Triton kernels: on CUDA where there is one, and otherwise in Triton's interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from helpers import randomise_norms, tiny_detector

from yolo4sod import CoordAttention, use_fused_attention

pytest.importorskip("triton")
pytestmark = pytest.mark.gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LAYOUTS = [torch.contiguous_format, torch.channels_last]
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@pytest.fixture(scope="module")
def fused():
    from yolo4sod.ops import fused_attention

    return fused_attention


def inputs(shape, dtype=torch.float32, layout=torch.channels_last):
    n, c, h, w = shape
    x = torch.randn(shape).contiguous(memory_format=layout)
    return [
        t.to(DEVICE, dtype).requires_grad_() for t in (x, torch.rand(n, h, c), torch.rand(n, w, c))
    ]


def by_definition(x, rows, columns):
    means = torch.cat([x.mean(3), x.mean(2)], dim=2).mT
    return means, torch.einsum("nchw,nhc,nwc->nchw", x, rows, columns)


@pytest.mark.parametrize("layout", LAYOUTS, ids=["contiguous", "channels_last"])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (2, 35, 1, 7), (2, 9, 33, 70), (1, 3, 65, 2)], ids=str
)
def test_values_and_gradients_match_float64(fused, shape, dtype, layout):
    ours = inputs(shape, dtype, layout)
    exact = [t.detach().double().requires_grad_() for t in ours]
    results, expected = (fused.axis_means(ours[0]), fused.apply_gates(*ours)), by_definition(*exact)
    slopes = [torch.randn(r.shape, device=DEVICE).to(dtype) for r in results]
    assert results[1].is_contiguous(memory_format=layout)
    results += torch.autograd.grad(results, ours, slopes)
    expected += torch.autograd.grad(expected, exact, [slope.double() for slope in slopes])
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert (result - wanted).abs().max() <= TOLERANCES[dtype] * max(1, wanted.abs().max())


def test_half_types_are_summed_in_float32(fused):
    x = torch.full((1, 1, 2, 300), 60_000, dtype=torch.float16, device=DEVICE)
    assert (fused.axis_means(x) == 60_000).all()


@pytest.mark.parametrize("far", range(4))
def test_offsets_past_two_to_the_31(fused, far):
    strides = [1, 3, 9, 27]
    strides[far] = 2**30 + 1  # fits 32 bits, but twice that does not
    x = torch.empty_strided((3, 3, 3, 3), strides, dtype=torch.float16, device=DEVICE)
    dense, rows, columns = (t.detach() for t in inputs(x.shape, torch.float16))
    x.copy_(dense)
    results = fused.axis_means(x), fused.apply_gates(x, rows, columns)
    torch.testing.assert_close(results, by_definition(dense, rows, columns), rtol=0, atol=1e-2)


@pytest.mark.skipif(DEVICE != "cuda", reason="the interpreter would take hours")
def test_more_than_two_to_the_31_elements(fused):
    x = torch.ones(33, 64, 1024, 1024, dtype=torch.float16, device=DEVICE)
    x[-1] = 3
    gates = x.new_full((33, 1024, 64), 0.5)
    assert (fused.axis_means(x)[-1] == 3).all()
    assert (fused.apply_gates(x, gates, gates)[-1] == 0.75).all()


@pytest.mark.parametrize("layout", LAYOUTS, ids=["contiguous", "channels_last"])
def test_opcheck(fused, layout):
    x, rows, columns = inputs((2, 5, 6, 7), layout=layout)
    torch.library.opcheck(fused.axis_means, [x])
    torch.library.opcheck(fused.apply_gates, [x, rows, columns])
    torch.library.opcheck(fused.apply_gates_backward, [t.detach() for t in (x, x, rows, columns)])


def calls_kernels(run):
    with torch.utils.flop_counter.FlopCounterMode(
        display=False, custom_mapping={torch.ops.yolo4sod.apply_gates: lambda *_, **__: 10**15}
    ) as counter:
        run()
    return counter.get_total_flops() >= 10**15


def test_the_layer_takes_the_kernels_only_when_asked_and_computes_the_same(fused):
    plain = randomise_norms(CoordAttention(24)).to(DEVICE).train()
    use_fused_attention(asked := copy.deepcopy(plain))
    x = inputs((2, 24, 9, 11))[0]
    assert calls_kernels(lambda: asked(x))
    assert not calls_kernels(lambda: plain(x))
    results = [
        (y := layer(x), *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]))
        for layer in (asked, plain)
    ]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_the_backward_keeps_no_map_but_the_input_and_is_repeatable():
    layer, x, kept = CoordAttention(24, fused=True).to(DEVICE), inputs((2, 24, 40, 70))[0], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        first = torch.autograd.grad(layer(x).square().sum(), x)
    assert [t.data_ptr() for t in kept if t.numel() >= x.numel()][:-1] == [
        x.data_ptr()
    ]  # the square
    assert torch.equal(*first, *torch.autograd.grad(layer(x).square().sum(), x))


def test_the_kernels_compile_into_one_graph_and_stay_out_of_an_export():
    layer, x = CoordAttention(8, fused=True).to(DEVICE), inputs((2, 8, 5, 6))[0]
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled, layer)))
    targets = [str(node.target) for node in torch.export.export(layer, (x,)).graph.nodes]
    assert [target for target in targets if "yolo4sod" in target] == []


def test_build_detector_passes_fused_on_unless_triton_is_absent(monkeypatch):
    def flags():
        return {m.fused for m in tiny_detector(fused=True).modules() if hasattr(m, "fused")}

    assert flags() == {True}
    monkeypatch.setitem(sys.modules, "triton", None)
    assert flags() == {False}


AHEAD_OF_TIME = """
import itertools, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from yolo4sod.ops import attention_kernels, fused_attention

cases = [(80, "fp16", True), (80, "fp32", False), (90, "bf16", True), (90, "fp16", False)]
names = ["axis_means", "apply_gates", "apply_gates_backward"]
for name, (capability, dtype, channels_last) in itertools.product(names, cases):
    kernel = getattr(attention_kernels, name + "_kernel")
    constants = fused_attention.tile_shape(channels_last)
    constants |= {n: 1 for n in kernel.arg_names if n.endswith("_c" if channels_last else "_w")}
    types = dict.fromkeys(["x", "out", "dx", "dy", "row_gates", "column_gates"], "*" + dtype)
    types |= dict.fromkeys(["row_parts", "column_parts"], "*fp32")
    types |= dict.fromkeys(constants, "constexpr")
    source = ASTSource(kernel, {n: types.get(n, "i32") for n in kernel.arg_names}, constants)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
    print(len(compiled.asm["cubin"]) > 0 and f"sm_{capability}" in compiled.asm["ptx"])
"""


def test_the_kernels_compile_ahead_of_time_for_sm_80_and_sm_90(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", AHEAD_OF_TIME], env=environment)
    assert printed.split() == [b"True"] * 12
