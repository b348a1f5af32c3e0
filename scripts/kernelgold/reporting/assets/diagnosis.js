// Why a run did not pass and what to do next. advice.py has the words.

// The file that the diagnosis speaks of. page.py puts the worst first.
const leadingFile = (run) => (run.files?.[0]?.state === "right" ? undefined : run.files?.[0]);

function fileFindings(file) {
  const worst = file.state !== "inconclusive" && file.worst;
  return [
    ...file.patterns.map((pattern) => ["Diagnosis", html("strong", {}, withCode(pattern))]),
    ["Worst element", worst?.where],
    ["Its value", worst && `${worst.actual}, expected ${worst.expected}, allowed ±${worst.allowed}`],
  ];
}

function cause(run) {
  const [title, meaning] = run.advice;
  const { tripped = [], fileCount } = run;
  const file = leadingFile(run);
  const problem = file && `${file.file}: ${file.problem}`;
  const byGuardAlone = tripped.length && fileCount && !file;
  return part(
    title,
    html("p", { class: "reason" }, withCode(run.reason)),
    run.rule && html("p", {}, "Its failures of this kind share ", html("strong", {}, run.rule), "."),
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
  const next = part("Next step", html("p", {}, withCode(run.advice[2])), commandList(run));
  const words = html("div", { class: "stack" }, cause(run), run.search && run.environment && searchFacts(run), logExplains(run) && logPart(run), next);
  return html("div", { class: "diagnosis beside" }, words, file?.heat_map && heatMap(file));
}
