// All that is known of one run, shown under its row.

const TESTS_EXPLAINED =
  "z is an element's error over the error that a right kernel is expected to make there. " +
  "A test's score is its value over its limit, so above 1 fails.";

// A test without a limit counts elements, and passes when there are none.
function testTable(tests) {
  const titles = ["Test", "Value", "Limit", "Score"];
  const rows = tests.map(([name, value, limit, passed]) =>
    html(
      "tr",
      { class: passed ? null : "failed" },
      html("td", {}, html("span", { class: "tick" }, passed ? "✓" : "✗"), name),
      html("td", { class: "number" }, limit ? figure(value) : count(value)),
      html("td", { class: "number" }, figure(limit)),
      html("td", { class: "number" }, limit && gauge(value / limit)),
    ),
  );
  const head = html("tr", {}, titles.map((title, i) => html("th", { class: i ? "number" : null }, title)));
  const caption = tests.some(([name]) => /\bz\b/.test(name)) && html("caption", {}, TESTS_EXPLAINED);
  return html("table", { class: "tests" }, caption, html("thead", {}, head), html("tbody", {}, rows));
}

// Of a file that has been diagnosed above, only the tests are left to show.
function fileDetails(file, isOpen, isDiagnosed) {
  const tone = { right: "good", inconclusive: "doubtful" }[file.state] ?? "bad";
  const problem = isDiagnosed && file.state === "inconclusive" ? file.state : file.problem;
  const score = file.score === null ? file.exact && "exact" : `score: ${figure(file.score)} × the limit`;
  const figures = definitions([...(isDiagnosed ? [] : fileFindings(file)), ["Resolves", file.resolution]]);
  return html(
    "details",
    { class: "file", open: isOpen ? "" : null },
    html(
      "summary",
      {},
      html("code", {}, file.file),
      html("span", { class: tone }, withCode(problem || `${counted(file.elements, "element")}, right`)),
      html("span", { class: "quiet" }, score),
    ),
    html(
      "div",
      { class: "beside" },
      html("div", {}, figures, file.tests.length && testTable(file.tests)),
      file.heat_map && !isDiagnosed && heatMap(file),
    ),
  );
}

function verdictFacts(run) {
  const rounding = Object.entries(run.rounding).map((pair) => pair.join(" "));
  return definitions([
    ["Judge", run.judge],
    [`${run.suite || "Vendor"}'s rule`, run.vendor],
    ["Torch", run.torch],
    ["Inputs", run.capture && `from the capture ${run.capture}`],
    ["Rounding", rounding.join(", ")],
    ["Arithmetic", run.arithmetic],
    ["Resolution", run.resolution],
    ["Guards", run.guards],
    ["Time", run.timing?.text],
    ["Rank", run.ranked > 1 && `${count(run.rank)} of ${count(run.ranked)} right kernels on this chip, by time`],
    ...run.notes.map((note) => ["Note", withCode(note)]),
  ]);
}

function environmentFacts({ device, host, compiler, cann, driver, source_digest }) {
  return definitions([
    ["Device", device],
    ["Host", host],
    ["Compiler", compiler],
    ["CANN", cann],
    ["Driver", driver],
    ["Source digest", source_digest],
  ]);
}

function runDetails(run) {
  const { files = [], fileCount = 0 } = run;
  const passed = run.status === "PASS";
  const unfolded = passed ? files[0] : leadingFile(run);
  const verdict = run.environment && verdictFacts(run);
  return html(
    "div",
    { class: "details stack" },
    passed ? run.search && searchFacts(run) : diagnosis(run),
    run.noLongerFails && html("p", { class: "reason" }, "A known failure: ", withCode(run.noLongerFails)),
    files.map((file) => fileDetails(file, file === unfolded && file.tests.length, file === leadingFile(run))),
    fileCount > files.length &&
      html("p", { class: "quiet" }, `And ${counted(fileCount - files.length, "more file")}, in verdict.json.`),
    verdict &&
      html(
        "div",
        { class: "beside" },
        verdict.childElementCount && part("Verdict", verdict),
        part("Environment", environmentFacts(run.environment)),
      ),
    !logExplains(run) && logPart(run),
    passed && part("In the workspace", commandList(run)),
    linkButton("Copy link to this run", () => `#${encoded(run.id)}`),
  );
}
