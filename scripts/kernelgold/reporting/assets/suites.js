// Each suite's tasks: our verdict, the suite's own, and the speed. suites.py sums them up.

const disagrees = ({ status, bySuite }) => ["PASS FAIL", "FAIL PASS"].includes(`${status} ${bySuite}`);

function taskRow(task, kernel) {
  const link = address({ ...NO_FILTERS, view: "", page: "", family: task.family, kernel });
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, html("a", { href: link }, breakable(task.family))),
    html("td", {}, badge(task.status)),
    html("td", {}, task.bySuite && badge(task.bySuite), disagrees(task) && html("span", { class: "tag warning" }, "disagrees")),
    html("td", { class: "number" }, `${count(task.passed)} of ${count(task.cases)}`),
    html("td", { class: "number" }, task.speedup && `${figure(task.speedup)}×`),
  );
}

// The filters choose tasks. The sums are those of the whole suite.
function suiteCard({ heading, kernel, lines, tasks }, runs) {
  const matching = new Set(runs.filter((run) => run.kernel === kernel).map((run) => run.family));
  const order = (task) => (disagrees(task) ? -1 : data.statuses.indexOf(task.status));
  const shown = tasks.filter((task) => matching.has(task.family)).sort((a, b) => order(a) - order(b));
  if (!shown.length) return [];
  const titles = ["Task", "Verdict", "The suite's rule", "Cases that pass", "Speedup"];
  const head = html("tr", {}, titles.map((title, i) => html("th", { scope: "col", class: i > 2 ? "number" : null }, title)));
  const body = html("tbody", {}, shown.map((task) => taskRow(task, kernel)));
  return html(
    "article",
    { class: "card" },
    html("h2", {}, heading),
    html("ul", {}, lines.map((line) => html("li", {}, line))),
    html("div", { class: "wide" }, html("table", { class: "tasks" }, html("thead", {}, head), body)),
  );
}

function showSuites(runs) {
  const cards = data.suites.flatMap((suite) => suiteCard(suite, runs));
  byId("suites").replaceChildren(...(cards.length ? cards : ["No task matches"]));
}
