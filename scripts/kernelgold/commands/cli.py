"""The `kernelgold` command."""

import argparse
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgold.families import BUILT_IN, RESERVED, Families
from kernelgold.operator.family import CAPTURE, Case
from kernelgold.operator.names import parse_case
from kernelgold.system.errors import Refusal, exit_status_of

if TYPE_CHECKING:
    from kernelgold.config.load import Config

_STEPS = ("golden", "build", "run", "check", "search", "report", "summarise", "gate")
_MORE = {
    "test": 'For example: kernelgold test mine.py:run --against mine.py:reference x="rows width". '
    "It leaves no file, and Ctrl-C prints what is known so far. It exits 0 on PASS, 1 on a wrong output, a "
    "crash or a hang, 2 on a wrong call, 3 on INCONCLUSIVE, and 130 if it is interrupted before any failure.",
    "run": "A whole case name need not be in the config, and FAMILY/search chooses the searches. Only the "
    "chosen kernels are built. It exits 0 only if the chosen runs passed; all others keep their results.",
    "clean": "It removes cases, runs and build trees, but no file of yours and no find of a search.",
    "init": "The rules stay in the package, so upgrades reach them. To give an older workspace today's "
    "terminal, add `logger: kernelgold` to its profiles, and remove `drop-metadata`.",
    "compare": "A run is slower only if that also exceeds its spread. Shared times, and those of different "
    "chips, are not judged. It exits 2 if there is nothing to compare, and 3 if kernels with `repeat` above "
    "1 have no time that can be judged.",
    "golden": "Of the files in DIR, it removes only those of an earlier golden of that family.",
    "audit": "It exits 1 if a right kernel fails. A family of your own gets generic faults, and those of its "
    "`catalogue`. It refuses a case of over 2^24 output elements, 2^27 golden ones or 2e10 operations.",
    "calibrate": "It prints the `arithmetic` line for your config. A function's figure is its largest error "
    "on 262,144 numbers, plus a tenth.",
    "selftest": "Source CANN's set_env.sh first. The collectives need two cards.",
    "shrink": "It prints the command for that case, and keeps no results. It exits 1 if CASE does not fail.",
}


def _case(arguments: argparse.Namespace) -> tuple[Case, Mapping[str, str]]:
    """With the config's captures. A generated case of a family with a reserved name needs no config."""
    operators, captures = list[str](), dict[str, str]()
    if arguments.family not in RESERVED or f"+{CAPTURE}-" in arguments.case:
        from kernelgold.commands.snakemake import workspace_sources
        from kernelgold.config.load import operators_and_captures

        operators, captures = operators_and_captures(workspace_sources(arguments.configfile))
    return parse_case(Families(operators).named(arguments.family), arguments.case), captures


def _config(arguments: argparse.Namespace) -> "Config":
    from kernelgold.commands.snakemake import workspace_sources
    from kernelgold.config.load import load_config

    return load_config(workspace_sources(arguments.configfile))


def _run(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.snakemake import run_for_bisect, run_selection
    from kernelgold.pipeline.selection import Selection

    files = ["--configfile", *map(str, arguments.configfile)] if arguments.configfile else []
    selection = Selection(arguments.patterns, arguments.kernel, arguments.failed)
    return (run_for_bisect if arguments.bisect else run_selection)(selection, [*arguments.flags, *files])


def _clean(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.clean import run_clean

    return run_clean(_config(arguments), arguments.dry_run)


def _compare(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.compare import run_compare

    return run_compare(arguments.old, arguments.new, arguments.slower, arguments.markdown)


def _step(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.step import step_of_invocation

    if arguments.warm:
        from kernelgold.pipeline.invocation import Invocation
        from kernelgold.pipeline.warm import serve_jobs

        serve_jobs(Invocation(arguments.invocation), main)
    if not arguments.step:
        raise Refusal(f"name a step: {', '.join(_STEPS)}")
    if arguments.invocation:
        return step_of_invocation(arguments.invocation, arguments.step, arguments.names, arguments.log)
    from kernelgold.commands.step_by_hand import step_by_hand

    return step_by_hand(_config(arguments), arguments.step, arguments.names, arguments.log)


def _init(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.init import create_workspace

    files = list(create_workspace(arguments.dir))
    for path in (path for path, new in files if not new):
        print(f"kept {path}")
    print(f"Wrote {sum(new for _, new in files)} files. In {arguments.dir}, run: snakemake -j8 all")
    return 0


def _golden(arguments: argparse.Namespace) -> int:
    from kernelgold.operator.golden import export_golden

    case, captures = _case(arguments)
    export_golden(case, arguments.out, captures=captures)
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from kernelgold.checking.criteria import read_criteria
    from kernelgold.checking.expecting.golden import Golden
    from kernelgold.system.files import write_json
    from kernelgold.trial.trial import run_trial, wrote

    case, _ = _case(arguments)
    criteria = read_criteria(case.family, arguments.rounding, arguments.arithmetic, arguments.intermediates)
    criteria = replace(criteria, empty_lse=arguments.empty_lse)
    for folder in (arguments.golden, arguments.output):
        if not folder.is_dir():
            raise Refusal(f"{folder} is no folder")
    if arguments.json and arguments.json.is_dir():
        raise Refusal(f"--json takes a file, and {arguments.json} is a folder")
    pictures = arguments.json and arguments.json.with_name(f"{arguments.json.stem}_heat")
    verdict = run_trial(Golden.of(case, arguments.golden), wrote(arguments.output), criteria, pictures)
    if arguments.json:
        write_json(arguments.json, verdict.record, indent=2)
    heading = f"{case}: the files in {arguments.output}; no device was run"
    print(verdict.text(heading, str(arguments.json and arguments.json.parent)))
    return verdict.exit_status


def _audit(arguments: argparse.Namespace) -> int:
    from kernelgold.checking.criteria import read_criteria
    from kernelgold.commands.audit import run_audit

    case, captures = _case(arguments)
    criteria = read_criteria(case.family, arguments.rounding, arguments.arithmetic, arguments.intermediates)
    return run_audit(case, criteria.rounding, criteria.arithmetic, captures)


def _calibrate(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.calibrate import run_calibrate

    return run_calibrate(arguments.device, arguments.card)


def _shrink(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.shrink import run_shrink

    if arguments.runs < 1:
        raise Refusal(f"--runs must be at least 1, not {arguments.runs}")
    config = _config(arguments)
    settings = config.settings
    case = parse_case(settings.families.named(arguments.family), arguments.case)
    kernel = settings.kernel(arguments.family, arguments.kernel)
    return run_shrink(settings, case, kernel, arguments.runs, config.options)


def _test(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.test import run_test

    return run_test(arguments)


def _selftest(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.selftest import run_selftest

    return run_selftest(arguments.out, arguments.python)


def _doctor(arguments: argparse.Namespace) -> int:
    from kernelgold.commands.doctor import run_doctor

    return run_doctor()


class _Version(argparse.Action):
    """Looked up only when asked for, since every job starts here."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"kernelgold {version('kernelgold')}")
        parser.exit()


def _add_configfile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--configfile", metavar="FILE", type=Path, nargs="+", default=[], help="as for snakemake"
    )


def _add_words_of_test(test: argparse.ArgumentParser) -> None:
    add, many = test.add_argument, partial(test.add_argument, action="append", default=[])
    add("kernel", metavar="KERNEL", help="FILE.py:NAME or module:NAME")
    add(
        "tensors",
        metavar="NAME=TENSOR",
        nargs="*",
        default=[],
        help='an input, as in ids="rows: int64 in [0, vocab)"',
    )
    add(
        "--against",
        metavar="REFERENCE",
        required=True,
        help="a function, a built-in family, an operator file, or a task of cann-bench, KernelBench or TTK",
    )
    many("--field", metavar="NAME=VALUES", help="one value, a list a,b or a range 1..4096")
    many("--set", metavar="KEY=VALUE", help="a kernel key, such as device=npu or arrays=numpy")
    add("--gradients", action="store_true", help="judge the gradient of each input of floats too")
    add("--trials", metavar="N", type=int, help="how many to draw (200, or as many as 60 s allow)")
    add("--seconds", metavar="S", type=float, help="draw no more after this time")
    add("--seed", metavar="N", type=int, default=0, help="of the trials (0)")
    add("--json", metavar="FILE", type=Path, help="write the outcome")
    add("--keep", metavar="DIR", type=Path, help="write a workspace that runs the cases that failed")
    add("--sheet", metavar="FILE", help="the cases of a TTK golden")
    many("--cases", metavar="PATTERN", help="of a task's cases, those with this id or name")
    add("--at-most", metavar="ELEMENTS", type=int, help="scale a task's cases down to tensors of this size")


@cache
def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kernelgold", description="A test harness for Ascend NPU kernels.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Callable[[argparse.Namespace], int], summary: str, on_case: bool
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__.strip("_"), help=summary, description=summary)
        sub.epilog = _MORE.get(run.__name__.strip("_"))
        sub.set_defaults(run=run)
        if on_case:
            sub.add_argument("family", metavar="FAMILY", help=f"{', '.join(BUILT_IN)}, or one of your own")
            sub.add_argument("case", metavar="CASE", help="the case's name, as its folder has it")
            _add_configfile(sub)
        return sub

    _add_words_of_test(
        command(_test, "search for a case on which a function fails; it needs no workspace", on_case=False)
    )

    init = command(_init, "make a workspace; files that exist are kept", on_case=False)
    init.add_argument("dir", metavar="DIR", type=Path, nargs="?", default=Path())

    run = command(_run, "run some of the config's cases; words after -- go to Snakemake", on_case=False)
    run.add_argument("patterns", metavar="PATTERN", nargs="*", help="FAMILY or FAMILY/CASE, with wildcards")
    run.add_argument("--kernel", metavar="NAME", action="append", default=[], help="only this kernel")
    run.add_argument("--failed", action="store_true", help="only the runs that did not pass last time")
    run.add_argument(
        "--bisect", action="store_true", help="exit 125, for git bisect, if nothing could be judged"
    )

    clean = command(_clean, "remove the results that the config no longer names", on_case=False)
    clean.add_argument("--dry-run", "-n", action="store_true", help="only list them")
    for sub in (run, clean):
        _add_configfile(sub)

    compare = command(
        _compare,
        "compare two summaries; exits 1 on a new failure or a slowdown, 3 if it cannot tell",
        on_case=False,
    )
    compare.add_argument("old", metavar="OLD.csv", type=Path)
    compare.add_argument("new", metavar="NEW.csv", type=Path)
    compare.add_argument(
        "--slower", metavar="PERCENT", type=float, default=10.0, help="the slowdown that is allowed (10)"
    )
    compare.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")

    golden = command(_golden, "write a case's golden files", on_case=True)
    golden.add_argument("--out", metavar="DIR", type=Path, required=True)

    check = command(_check, "judge output files; exits 0 on PASS, 1 on FAIL, 3 on INCONCLUSIVE", on_case=True)
    check.add_argument("--golden", metavar="DIR", type=Path, required=True)
    check.add_argument("--output", metavar="DIR", type=Path, required=True)
    check.add_argument("--json", metavar="FILE", type=Path, help="write the verdict, and heat maps beside it")
    check.add_argument(
        "--empty-lse", choices=("-inf", "+inf", "inf"), default="-inf", help="as the kernel key"
    )

    audit = command(_audit, "show which faults the check would catch on a case", on_case=True)
    for sub in (check, audit):
        sub.add_argument(
            "--rounding", metavar="KEY=FORMAT", action="append", default=[], help="such as p=bfloat16"
        )
        sub.add_argument(
            "--arithmetic",
            metavar="KEY=VALUE",
            action="append",
            default=[],
            help="such as subnormals=flushed",
        )
        sub.add_argument("--intermediates", metavar="FORMAT", help="float16 or bfloat16, for mixed precision")

    calibrate = command(_calibrate, "measure a device's arithmetic with torch", on_case=False)
    calibrate.add_argument("--device", choices=("cpu", "npu", "cuda"), required=True)
    calibrate.add_argument("--card", metavar="N", type=int, help="which card; by default any that is free")

    selftest = command(_selftest, "try the baselines, the guards and calibrate on your NPUs", on_case=False)
    selftest.add_argument(
        "--out",
        metavar="FILE",
        type=Path,
        default=Path("kernelgold-selftest.json"),
        help="the file to send us",
    )
    selftest.add_argument("--python", metavar="PROGRAM", help="the one that has torch_npu, if not this one")

    shrink = command(_shrink, "find the smallest case on which a kernel still fails", on_case=True)
    shrink.add_argument("--kernel", metavar="NAME", required=True, help="as the config names it")
    shrink.add_argument("--runs", metavar="N", type=int, default=60, help="the most cases to try (60)")

    step = command(_step, "take one step of the pipeline, as a rule does", on_case=False)
    step.add_argument("step", choices=_STEPS, nargs="?")
    step.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    step.add_argument("names", metavar="NAME", nargs="*", help="its family, case and kernel, or its tree")
    step.add_argument("--log", metavar="FILE", type=Path)
    step.add_argument("--configfile", metavar="FILE", type=Path, action="append", default=[])
    step.add_argument("--invocation", metavar="ID", help="the Snakemake run that it is a job of")

    command(_doctor, "show what this machine can build and run, and what is missing", on_case=False)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may have no µ
    words = list(sys.argv[1:] if words is None else words)
    end = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
    arguments, rest = _parser().parse_known_args(words[:end], argparse.Namespace(flags=words[end + 1 :]))
    # argparse takes only one run of words that are no flags.
    if rest and not (arguments.run is _test and not any(word.startswith("-") for word in rest)):
        _parser().error(f"unrecognized arguments: {' '.join(rest)}")
    elif rest:
        arguments.tensors = [*arguments.tensors, *rest]
    return exit_status_of(lambda: arguments.run(arguments), refused=2)
