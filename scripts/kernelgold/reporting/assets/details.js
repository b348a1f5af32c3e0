// All that is known of one run, shown under its row.

function definitions(pairs) {
  const given = pairs.filter(([, value]) => value);
  return html("dl", {}, given.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

function margin(score) {
  return score > 1 ? `${figure(score)} × the limit` : `${Math.floor(100 * (1 - score))}% below the limit`;
}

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
  return html("table", { class: "tests" }, html("thead", {}, head), html("tbody", {}, rows));
}

function heatMap({ file, heat_map: { path, url } }) {
  if (!url) return html("p", { class: "quiet" }, "The heat map is not in this page: see ", html("code", {}, path));
  return html("img", { src: url, alt: `Heat map of the errors in ${file}` });
}

function fileDetails(file, index) {
  const { worst } = file;
  const right = file.state === "right";
  const figures = definitions([
    ...file.patterns.map((pattern) => ["Diagnosis", html("strong", {}, pattern)]),
    ["Worst element", worst?.where],
    ["Its value", worst && `${worst.actual}, expected ${worst.expected}, allowed ±${worst.allowed}`],
  ]);
  return html(
    "details",
    { class: "file", open: index === 0 ? "" : null },
    html(
      "summary",
      {},
      html("code", {}, file.file),
      html("span", { class: right ? "good" : "bad" }, file.problem || `${counted(file.elements, "element")}, right`),
      html("span", { class: "quiet" }, file.score === null ? file.exact && "exact" : margin(file.score)),
    ),
    html(
      "div",
      { class: "beside" },
      html("div", {}, figures, file.tests.length && testTable(file.tests)),
      file.heat_map && heatMap(file),
    ),
  );
}

// The clipboard is closed to a page that is served without TLS, so the command is selected as well.
function copyable(command) {
  const code = html("code", {}, command);
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).catch(() => {});
  };
  return [code, html("button", { type: "button", click: copy, "aria-label": `Copy ${command}` }, "Copy")];
}

function verdictFacts(run) {
  const rounding = Object.entries(run.rounding).map((pair) => pair.join(" "));
  return definitions([
    ["Judge", run.judge],
    ["Vendor's rule", run.vendor],
    ["Rounding", rounding.join(", ")],
    ["Arithmetic", run.arithmetic],
    ["Resolution", run.resolution],
    ["Time", run.timing?.text],
    ...run.notes.map((note) => ["Note", note]),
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
  const part = (title, content) => html("div", { class: "part" }, html("h3", {}, title), content);
  const { files = [], fileCount = 0, log = [] } = run;
  const saidByFile = files.length && run.reason.startsWith(files[0].file);
  const verdict = run.environment && verdictFacts(run);
  return html(
    "div",
    { class: "details" },
    run.reason && !saidByFile && html("p", { class: "reason" }, run.reason),
    files.map(fileDetails),
    fileCount > files.length &&
      html("p", { class: "quiet" }, `And ${counted(fileCount - files.length, "more file")}, in verdict.json.`),
    verdict &&
      html(
        "div",
        { class: "beside" },
        verdict.childElementCount && part("Verdict", verdict),
        part("Environment", environmentFacts(run.environment)),
      ),
    log.length && part("End of the log", html("pre", { tabindex: 0 }, log.join("\n"))),
    part("In the workspace", definitions(run.commands.map(([purpose, words]) => [purpose, copyable(words)]))),
  );
}
