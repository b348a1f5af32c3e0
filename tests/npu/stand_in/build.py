"""Build the stand-in for this Python's torch_npu, in the folder named. Source its set_env.sh to use it."""

import inspect
import shlex
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from stand_in.calls import OPERATORS

HERE = Path(__file__).parent.absolute()
PACKAGE = Path(find_spec("torch_npu").origin).parent
INCLUDES = [
    PACKAGE / "include",
    PACKAGE / "include/third_party/acl/inc",
    sysconfig.get_paths()["include"],
    HERE,
]
C_TYPES = {"int": "int64_t", "float": "double", "bool": "bool", "str": "const char*", "Enum": "int"}
# These have nothing to do here. Any other call that the sources do not define is an error.
IDLE = """aclInit aclFinalize aclAppLog aclSetCompileopt aclmdlInitDump aclmdlFinalizeDump aclrtResetDevice
aclrtDestroyStream aclrtDestroyStreamForce aclrtStreamWaitEvent aclrtResetEvent aclrtSetDeviceSatMode
aclrtSetStreamFailureMode aclrtSetOpWaitTimeout aclrtSetOpExecuteTimeOut aclrtSetStreamOverflowSwitch
aclrtCtxSetSysParamOpt aclrtSetSysParamOpt aclrtSetStreamAttribute aclrtPeekAtLastError aclrtGetLastError
aclSetTensorDescName aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape aclDestroyDataBuffer
aclGetTensorDescDimV2 MsprofRegisterCallback"""


def entry_points():
    """An aclnn operator is two calls: the first takes its arguments, and the second launches it."""
    yield '#include "opapi.h"\nusing namespace stand_in;\nextern "C" {'
    for name, function in OPERATORS.items():
        parameters = inspect.signature(function).parameters.values()
        kinds = [C_TYPES.get(getattr(one.annotation, "__name__", ""), "const Literal*") for one in parameters]
        declared = "".join(f"{kind} a{index}, " for index, kind in enumerate(kinds))
        literals = " + ".join(
            f"literal({'int64_t' if kind in ('bool', 'int') else ''}(a{index}))"
            for index, kind in enumerate(kinds)
        )
        yield f"""
int aclnn{name}GetWorkspaceSize({declared}uint64_t* size, Plan** plan) {{
  return *size = 0, *plan = new Plan{{"{name}", {literals}}}, 0;
}}
int aclnn{name}(void*, uint64_t, Plan* plan, void*) {{
  return launch_operator(plan->name, plan->arguments), delete plan, 0;
}}"""
    yield "}"


def stubs(*prefixes, idle=()):
    """Weak ones, for what torch_npu is linked against."""
    listing = subprocess.check_output(["nm", "-D", "-u", *PACKAGE.glob("lib/*.so")], text=True).split()
    yield 'extern "C" {\nint stand_in_lacks(const char*);'
    for name in sorted({word for word in listing if word.startswith(prefixes)} | set(idle)):
        status = "0" if name in idle else f'stand_in_lacks("{name}")'
        yield f"__attribute__((weak)) int {name}() {{ return {status}; }}"
    yield "}"


def build(folder):
    def library(name, *sources, generated=(), needs=()):
        (folder / f"{name}.cpp").write_text("\n".join(generated))
        words = ["g++", "-std=c++17", "-shared", "-fPIC", "-o", f"lib{name}.so", f"{name}.cpp"]
        words += [*(HERE / source for source in sources), *(f"-I{path}" for path in INCLUDES)]
        subprocess.run(
            [*words, "-L.", "-Wl,--no-as-needed", *(f"-l{own}" for own in needs)], cwd=folder, check=True
        )

    folder.mkdir(parents=True, exist_ok=True)
    library("ascendcl", "runtime.cpp", generated=stubs("acl", "rt", "Msprof", "_ZN2ge", idle=IDLE.split()))
    library("opapi", "opapi.cpp", generated=entry_points(), needs=["ascendcl"])
    library("hccl", "hccl.cpp", generated=stubs("Hccl"), needs=["opapi", "ascendcl"])
    for name in ("acl_op_compiler", "ge_runner", "graph", "acl_tdt_channel"):
        library(name, needs=["ascendcl"])
    for part in ("runtime", "compiler", "opp"):
        (folder / part).mkdir(exist_ok=True)
    (folder / "include").unlink(missing_ok=True)
    (folder / "include").symlink_to(PACKAGE / "include/third_party/acl/inc")
    (folder / "compiler/version.info").write_text("Version=stand-in\n")
    variables = {"LD_LIBRARY_PATH": folder, "PYTHONPATH": HERE.parent}
    variables |= {"STAND_IN_HOME": folder, "ASCEND_HOME_PATH": folder, "ASCEND_OPP_PATH": folder / "opp"}
    lines = (f"export {name}={shlex.quote(str(path))}\n" for name, path in variables.items())
    (folder / "set_env.sh").write_text("".join(lines))


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute())
