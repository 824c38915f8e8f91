"""Which shapes go to our kernels, and which to cuBLAS on blocks of rows.

These limits have not been timed on a GPU. They are cautious estimates: our kernels get only the
widths at which a pass is bound by memory, or at which they move far less memory than torch ops.
`scripts/check_gpu.sh` times a GPU and prints the limits that suit it.
"""

from stablefit._backend.cuda.plain import Source

WidthLimits = dict[tuple[str, str], int]

# The most features that go to our kernels, by precision and by how the rows are read.
MOST_FEATURES: WidthLimits = {
    ("float32", "aligned"): 128,
    ("float32", "checked"): 32,
    ("float32", "fourier"): 96,
    ("float64", "aligned"): 32,
    ("float64", "checked"): 16,
    ("float64", "fourier"): 16,
}
# All that the kernels can do: a row of up to 1,024 bytes.
WIDEST: WidthLimits = {key: 256 if key[0] == "float32" else 128 for key in MOST_FEATURES}


def kind_of(source: Source) -> tuple[str, str]:
    """The key of its limit. Rows are "aligned" if they can be read 16 bytes at a time."""
    x = source.x
    spans = x.data_ptr(), x.stride(0) * x.itemsize, x.shape[1] * x.itemsize
    aligned = x.stride(1) == 1 and not any(span % 16 for span in spans)
    path = "fourier" if source.spectrum else "aligned" if aligned else "checked"
    return str(x.dtype).removeprefix("torch."), path
