// Why a run did not pass and what to do next, for a reader who has not opened the manual.

// For each status: a heading, what it means, and the next step.
const ADVICE = {
  FAIL: ["What is wrong", "", "Mend the kernel, then run the case again. A smaller failing case is easier to debug."],
  CRASH: [
    "Why it crashed",
    "",
    "Run it by hand. For a debugger, put its words after the command, such as `gdb --args`.",
  ],
  TIMEOUT: [
    "Why it was stopped",
    "",
    "Run it by hand, with no time limit, to see whether it hangs. If it is only slow, raise the kernel's `timeout`.",
  ],
  BUILD_ERROR: ["Why it did not start", "", "Mend the build or the `setup` script, then run the case again."],
  INCONCLUSIVE: [
    "Why it is inconclusive",
    "No error was found, but this check would miss a wrong result too. It does not count as a pass.",
    "Change the config as the reason says, then run the case again.",
  ],
  STALE: ["Why it is stale", "It has no verdict for today's sources.", "Run the case again."],
  KNOWN_FAILURE: [
    "What is known to be wrong",
    "The kernel's `known_failures` lists this case, so it does not fail the invocation.",
    "When the kernel is mended, remove the entry from `known_failures`.",
  ],
  UNSUPPORTED: [
    "Why it was not run",
    "It counts neither as a pass nor as a failure.",
    "Nothing, unless this kernel should take this case. Then widen its `only`, or use a machine with enough cards.",
  ],
};
const DECLARE =
  "If the kernel is meant to compute this way, add the diagnosis's setting to its config. If not, mend the kernel.";

// The file that the diagnosis speaks of. page.py puts the worst first.
const leadingFile = (run) => (run.files?.[0]?.state === "right" ? undefined : run.files?.[0]);

function heatMap({ file, heat_map: { path, url } }) {
  if (!url) return html("p", { class: "quiet" }, "The heat map is not in this page: see ", html("code", {}, path));
  return html("img", { src: url, alt: `Heat map of the errors in ${file}` });
}

function fileFindings(file) {
  const worst = file.state !== "inconclusive" && file.worst;
  return [
    ...file.patterns.map((pattern) => ["Diagnosis", html("strong", {}, withCode(pattern))]),
    ["Worst element", worst?.where],
    ["Its value", worst && `${worst.actual}, expected ${worst.expected}, allowed ±${worst.allowed}`],
  ];
}

function cause(run) {
  const [title, meaning] = ADVICE[run.status];
  const { tripped = [], fileCount } = run;
  const file = leadingFile(run);
  const problem = file && `${file.file}: ${file.problem}`;
  const byGuardAlone = tripped.length && fileCount && !file;
  return part(
    title,
    html("p", { class: "reason" }, withCode(run.reason)),
    meaning && html("p", {}, withCode(meaning)),
    byGuardAlone && html("p", {}, "Its output files are right. A guard found this; guards watch memory and state."),
    definitions([
      ...tripped.filter((trip) => !run.reason.includes(trip)).map((trip) => ["Guard", html("strong", {}, trip)]),
      ["Output", file && !run.reason.includes(problem) && withCode(problem)],
      ...(file ? fileFindings(file) : []),
    ]),
  );
}

// Where no file was found wrong, the log is all the evidence there is.
const logExplains = (run) => run.status !== "PASS" && !run.tripped?.length && !leadingFile(run)?.tests.length;

function diagnosis(run) {
  const file = leadingFile(run);
  const offersKeys = run.status === "FAIL" && file?.patterns.some((pattern) => /`\w+: /.test(pattern));
  const step = offersKeys ? DECLARE : ADVICE[run.status][2];
  const next = part("Next step", html("p", {}, withCode(step)), commandList(run));
  const words = html("div", { class: "stack" }, cause(run), logExplains(run) && logPart(run), next);
  return html("div", { class: "diagnosis beside" }, words, file?.heat_map && heatMap(file));
}
