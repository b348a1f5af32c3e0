// What each search found, and what it covered. search/text.py has the words.

function findingFacts(run, { kind, smallest, facts }) {
  const found = data.runs.find((other) => other.id === `${run.family}/${smallest}/${run.kernel}`);
  const link = found && html("a", { href: linkTo(found) }, breakable(smallest));
  return part(`Found: ${kind}`, definitions([...facts, ["run", link]], "facts"));
}

const searchFacts = (run) => [
  run.search.findings.map((finding) => findingFacts(run, finding)),
  part("Coverage", definitions(run.search.coverage, "facts")),
];

function searchCard(run) {
  const title = html("a", { href: linkTo(run) }, `${run.family}, ${run.kernel}`);
  const heading = html("header", {}, html("h2", {}, title), deviceCell(run), badge(run.status));
  const reason = !run.search.findings.length && html("p", {}, withCode(run.reason));
  return html("article", { class: "card stack" }, heading, reason, run.status !== "STALE" && searchFacts(run));
}

function showSearches(runs) {
  const order = (run) => data.statuses.indexOf(run.status);
  const searches = runs.filter((run) => run.search).sort((a, b) => order(a) - order(b));
  byId("searches").replaceChildren(...(searches.length ? gradually(searches, searchCard, "searches") : ["No search matches"]));
}
