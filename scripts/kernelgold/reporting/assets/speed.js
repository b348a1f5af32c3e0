// Kernels against each other on each case, as ratios to a baseline. fastest.py has ranked them.

const CASES_AT_A_TIME = 24;
const KERNELS_AT_FIRST = 6;

const byRank = (a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || a.place - b.place;
const arenaOf = (run) => `${run.family} on ${run.device}`;

// The runs of each case, by family, device and chip. A stale run has no chip, and joins every chip of its device.
function arenas() {
  const stale = grouped(withStatus(data.runs, "STALE"), arenaOf);
  return [...grouped(data.runs, arenaOf)]
    .filter(([, runs]) => runs.some((run) => run.rank))
    .map(([title, runs]) => {
      const waiting = [...stale].flatMap(([start, own]) => (title.startsWith(`${start} (`) ? own : []));
      return { title, cases: [...grouped([...runs, ...waiting], (run) => run.name).values()] };
    });
}

// The one with a time on most cases. Of those, one that is no variant of a sweep.
function usualBaseline(runs) {
  const kernels = [...grouped(runs, (run) => run.kernel)];
  kernels.sort(([a, ofA], [b, ofB]) => ofB.length - ofA.length || a.includes("+") - b.includes("+"));
  return kernels[0][0];
}

function speedRow(run, baseline, winner) {
  const name = [
    html("a", { href: linkTo(run) }, breakable(run.kernel)),
    run === winner && html("span", { class: "tag" }, "fastest"),
    run.rank && run.ownVerdict && html("div", { class: "own" }, "by its own verdict"),
  ];
  if (!run.rank) {
    const why = run.status === "PASS" ? html("span", { class: "quiet" }, "no kernel time") : badge(run.status);
    return html("tr", {}, html("th", { scope: "row" }, name), html("td", { colspan: 3, class: "number" }, why));
  }
  const time = run.timing.kernel_us;
  const bar = html("span");
  bar.style.width = `${(100 * winner.timing.kernel_us) / time}%`;
  return html(
    "tr",
    { class: [run === winner && "winner", run === baseline && "baseline"].filter(Boolean).join(" ") },
    html("th", { scope: "row" }, name),
    html("td", { class: "bar" }, bar),
    html("td", { class: "number ratio" }, baseline ? `${figure(baseline.timing.kernel_us / time)}×` : "–"),
    html("td", { class: "number" }, timed(run, time, "µs")),
  );
}

// The winner and the baseline always show, so that no filter can make another kernel look the fastest.
function caseSpeeds(all, kernel, matching) {
  const winner = all.find((run) => run.rank === 1);
  const baseline = all.find((run) => run.rank && run.kernel === kernel);
  const runs = all.filter((run) => matching.has(run) || run === winner || run === baseline).sort(byRank);
  const first = runs.filter((run, index) => index < KERNELS_AT_FIRST || run === baseline);
  const rows = (shown) => shown.map((run) => speedRow(run, baseline, winner));
  const body = html("tbody", {}, rows(first));
  const click = (event) => {
    body.replaceChildren(...rows(runs));
    body.rows[KERNELS_AT_FIRST].querySelector("a").focus();
    event.target.remove();
  };
  const remark = winner
    ? !baseline && `No ratios: ${kernel} has no right, timed run here.`
    : "No kernel is both right and timed.";
  return html(
    "section",
    { class: "case", "data-case": all[0].name },
    html("h3", {}, html("code", {}, breakable(all[0].name))),
    html("table", {}, body),
    remark && html("p", { class: "quiet" }, remark),
    runs.length > first.length && html("button", { type: "button", click }, `Show all ${count(runs.length)} kernels`),
  );
}

function arenaCard({ title, cases }, matching) {
  const shown = cases.filter((runs) => runs.some((run) => matching.has(run)));
  if (!shown.length) return null;
  const ranked = cases.flat().filter((run) => run.rank);
  const kernels = distinct(ranked.map((run) => run.kernel)).sort(collator.compare);
  const key = `baseline.${title}`;
  const list = html("div", { class: "cases" });
  const extend = (number = CASES_AT_A_TIME) => {
    const next = shown.slice(list.childElementCount, list.childElementCount + number);
    list.append(...next.map((runs) => caseSpeeds(runs, select.value, matching)));
    more.hidden = list.childElementCount === shown.length;
    more.textContent = `More cases (${count(shown.length - list.childElementCount)} left)`;
  };
  const showMore = () => {
    choose({ [`cases.${title}`]: String(list.childElementCount + CASES_AT_A_TIME) });
    extend();
  };
  const more = html("button", { type: "button", click: showMore });
  const draw = () => {
    list.replaceChildren();
    extend(Math.max(CASES_AT_A_TIME, Number(chosen(`cases.${title}`)) || 0));
  };
  const select = choice(key, kernels.map((kernel) => [kernel, kernel]), usualBaseline(ranked), draw);
  draw();
  const heading = html("header", {}, html("h2", {}, title), html("label", {}, "Baseline ", select));
  return html("article", { class: "card" }, heading, list, more);
}

function showSpeed(runs) {
  const matching = new Set(runs);
  const cards = arenas().map((arena) => arenaCard(arena, matching)).filter(Boolean);
  const legend = "A ratio is the baseline's time over the kernel's, so 2× is twice as fast. Only a PASS is ranked.";
  const nothing = runs.length ? "No run here both passed and reported its kernel's time." : "No run matches";
  byId("speed").replaceChildren(html("p", { class: "quiet" }, cards.length ? legend : nothing), ...cards);
}
