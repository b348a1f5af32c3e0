// The outcome of all runs, whatever the filters.

// Neither passes nor failures, so the count in the heading leaves them out.
const EXCUSED = {
  UNSUPPORTED: (number) => `${count(number)} unsupported, so not run`,
  KNOWN_FAILURE: (number) => `${count(number)} failed as known_failures expects`,
};

const NO_LONGER_FAILS = "no longer fails";

const withStatus = (runs, status) => runs.filter((run) => run.status === status);

function outcomeText() {
  const total = counted(data.runs.length, "run");
  const failed = data.runs.filter((run) => !isAccepted(run)).length;
  const passed = withStatus(data.runs, "PASS");
  const own = passed.filter((run) => run.ownVerdict).length;
  if (failed) return `${count(failed)} of ${total} did not pass`;
  if (!data.passes) return "No run passed";
  return `${count(passed.length)} of ${total} passed${own ? `, ${count(own)} by the program's own verdict` : ""}`;
}

function otherRuns() {
  const excused = Object.entries(EXCUSED).flatMap(([status, describe]) => {
    const { length } = withStatus(data.runs, status);
    return length ? [describe(length)] : [];
  });
  const passed = data.passes ? 0 : withStatus(data.runs, "PASS").length;
  const parts = [passed && `${count(passed)} passed`, ...excused].filter(Boolean);
  const areAll = !data.passes && data.runs.every(isAccepted);
  return excused.length ? `${areAll ? "The runs" : "The others"}: ${parts.join("; ")}.` : "";
}

function showHeading() {
  const outcome = outcomeText();
  filled(byId("outcome"), { class: data.passes ? "good" : "bad" }, [outcome]);
  document.title = `kernelgold: ${outcome}`;
  byId("others").textContent = otherRuns();
  const tried = data.runs.filter((run) => run.environment && run.status !== "UNSUPPORTED");
  const tallies = [...grouped(tried, (run) => run.device)].map(([device, runs]) =>
    html("span", {}, `${count(withStatus(runs, "PASS").length)} of ${count(runs.length)} passed on ${device}`),
  );
  const style = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  const date = new Date(data.date).toLocaleString("en-GB", { ...style, timeZoneName: "short" });
  byId("devices").prepend(...tallies, html("time", { datetime: data.date }, `Written ${date}`));
  for (const { heading, lines } of data.suites) {
    const link = html("a", { href: "#?view=suites" }, heading);
    byId("sums").append(html("p", {}, link, `: ${lines.slice(0, 2).join("; ")}.`));
  }
  const fixed = data.runs.filter((run) => run.noLongerFails).length;
  const link = html("a", { href: `#?search=${encoded(NO_LONGER_FAILS)}` }, `${counted(fixed, "known failure")} passed`);
  if (fixed) byId("sums").append(html("p", {}, link, withCode(". Remove or narrow the entry of `known_failures`.")));
}
