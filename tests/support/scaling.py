"""An operator, y = gain · x, and kernels for it. Each takes its gain from several places."""

from workspaces import Pause

CASE = "scale/scale_N_4"

OPERATOR = f"""import os
import numpy as np
import kernelgold as kg
import gains

def reference(case, golden, rounding):
    from .late import GAIN
    gain = GAIN * float(np.loadtxt(os.path.join(os.path.dirname(__file__), "gain.txt")))
    os.system({Pause.LINE!r})
    return {{"y": kg.Estimate(golden["x.bin"][:] * gain)}}

FAMILY = kg.Family(
    name="scale",
    pattern="scale_N_{{n}}",
    fields=[kg.Field("n")],
    tensors=lambda case: [kg.Tensor("x.bin", "float32", {{"i": case.n}})],
    generate=lambda case: {{"x.bin": np.arange(case.n) + gains.START}},
    outputs=lambda case: [kg.Output(kg.Tensor("y.bin", "float32", {{"i": case.n}}), reference="y")],
    reference=reference,
    rounding={{"output": "float32"}},
)
"""

SCRIPT = f"""import array, os, sys
from kernel import GAIN
gain = GAIN * float(open(os.path.join(os.path.dirname(__file__), "gain.txt")).read())
os.system({Pause.LINE!r})
x = array.array("f", open(sys.argv[2] + "/x.bin", "rb").read())
open(sys.argv[3] + "/y.bin", "wb").write(array.array("f", [gain * value for value in x]))
"""

PROGRAM = """#include <stdio.h>
#include <sdk.h>
#include "own.h"
extern const int fetched;
int main(int argc, char** argv) {
  char x[4096], y[4096];
  sprintf(x, "%s/x.bin", argv[2]), sprintf(y, "%s/y.bin", argv[3]);
  FILE *in = fopen(x, "rb"), *out = fopen(y, "wb");
  for (float value; fread(&value, 4, 1, in); fwrite(&value, 4, 1, out))
    value *= SDK * OWN * fetched * CONFIGURED * GIVEN;
}
"""
