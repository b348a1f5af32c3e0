// The excerpt of a run's logs.

// The rank with most to tell comes first, and ended at its last line. A build ends at its first error.
function fatalLine({ log }) {
  const rank = log[0].match(/^rank \d+: /)?.[0];
  if (rank) return log.findLastIndex((line) => line.startsWith(rank));
  const error = log.findIndex((line) => /\berror\b/i.test(line));
  return error < 0 ? log.length - 1 : error;
}

function logBox(run) {
  const lines = run.log.map((line) => html("div", {}, line));
  const box = html("pre", { tabindex: 0 }, lines);
  const fatal = lines[fatalLine(run)];
  // It has no size until it is in the document.
  queueMicrotask(() => (box.scrollTop = fatal.offsetTop + fatal.offsetHeight - 0.75 * box.clientHeight));
  return box;
}

function logPart(run) {
  const isUnbuilt = run.status === "BUILD_ERROR";
  if (!run.logFolder && !run.log?.length && !isUnbuilt) return null;
  const whose = isUnbuilt ? "Builds keep their full logs in " : "Each rank's full log is in ";
  const place = run.logFolder && [whose, html("code", {}, breakable(run.logFolder))];
  const words = [!run.log.length && "The log is empty. ", place];
  return part("Log", run.log.length && logBox(run), html("p", { class: "quiet" }, words));
}
