"""Print what the hot loop of each float32 streaming kernel is made of, and hold it to its limits.

    pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
    nvcc -std=c++20 -O3 -Icsrc -arch=sm_90 -cubin csrc/cuda/api.cu -o kernels.cubin
    python scripts/read_sass.py kernels.cubin

The hot loop is the shortest that holds most of a kernel's FMAs. It includes the loads from memory,
the stores to shared memory and the barriers. Every instruction in it counts, on whichever branch.
These are counts of instructions, not timings.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from importlib.metadata import files
from pathlib import Path

MOST_NARROW_INSTRUCTIONS = 40  # for each element, in both passes at 16 columns
LEAST_FMA_SHARE = 0.7  # from 64 columns on
KERNELS = {  # a name: its mangled form, and the elements of X that a thread loads in one turn
    "moments, 16": (r"6narrow14moments_kernelILb(.)E", 32),
    "scores, 16": (r"6narrow13scores_kernelILb(.)E", 32),
    **{
        f"moments, {4 * packs}": (rf"14moments_kernelIfNS0_6TilingIfLi{packs}E\w*?Lb(.)E", 16)
        for packs in (8, 16, 24, 32, 64)
    },
    "scores, over 16": (r"12forms_kernelIfLb(.)ELb1E", 16),
    "products": (r"12forms_kernelIfLb(.)ELb0E", 16),
}


def dump(cubin, flag):
    tools = [
        next(Path(file.locate()) for file in files(f"nvidia-cuda-{name}") if file.name == name)
        for name in ("cuobjdump", "nvdisasm")
    ]
    path = {"PATH": f"{tools[1].parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output([tools[0], flag, cubin], text=True, env=os.environ | path)


def hot_loop(code):
    """The opcodes between a backward branch and its target."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)([^;]*);", code)
    at = {int(address, 16): number for number, (address, _, _) in enumerate(lines)}
    loops = [
        [opcode for _, opcode, _ in lines[start : end + 1]]
        for end, (_, opcode, operands) in enumerate(lines)
        if opcode.startswith("BRA") and (start := at[int(operands.split()[-1], 16)]) < end
    ]
    most = max(loop.count("FFMA") for loop in loops)
    return min((loop for loop in loops if loop.count("FFMA") > most / 2), key=len)


def main(cubin):
    code = dict(re.findall(r"Function : (\w+)(.*?)(?=Function :|\Z)", dump(cubin, "-sass"), re.S))
    registers = dict(re.findall(r"Function (\w+):\s+REG:(\d+)", dump(cubin, "-res-usage")))
    faults, narrow, seen = [], 0, set()
    print("| kernel, columns | path | loads, in bytes | per element | FMAs | registers | spills |")
    print("|---|---|---|---|---|---|---|")
    for name, (pattern, elements) in KERNELS.items():
        found = {match[1]: key for key in code if (match := re.search(pattern, key))}
        seen.update(found.values())
        for path, key in [("aligned", found["1"]), ("checked", found["0"])]:
            loop, aligned = hot_loop(code[key]), path == "aligned"
            loads = Counter(
                16 if ".128" in opcode else 8 if ".64" in opcode else 4
                for opcode in loop
                if re.match(r"LDG?(\.|$)", opcode)
            )
            share, spills = (
                loop.count("FFMA") / len(loop),
                len(re.findall(r"\b(?:LDL|STL)", code[key])),
            )
            each = len(loop) / (elements if aligned else 16)
            widths = ", ".join(f"{count} × {size}" for size, count in sorted(loads.items())[::-1])
            cells = name, path, widths, f"{each:.1f}", f"{share:.0%}", registers[key], spills
            print("|", " | ".join(map(str, cells)), "|")
            if spills:
                faults.append(f"{name} ({path}) spills")
            if aligned and 4 * loads[16] < elements:
                faults.append(f"{name} does not load X 16 bytes at a time")
            if aligned and name.endswith(", 16"):
                narrow += each
            elif aligned and name != "moments, 32" and share < LEAST_FMA_SHARE:
                faults.append(f"{name} has under {LEAST_FMA_SHARE:.0%} FMAs")
    for key in code.keys() - seen:
        # cos and sin keep a stack for huge angles, which is no spill.
        if "_kernelIf" in key and "rff" not in key and re.search(r"\b(LDL|STL)", code[key]):
            faults.append(f"{key} spills")
    print(f"\nBoth passes at 16 columns take {narrow:.1f} instructions for each element.")
    if narrow > MOST_NARROW_INSTRUCTIONS:
        faults.append(f"that is over {MOST_NARROW_INSTRUCTIONS}")
    return "; ".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
