// The fields of cases: which of them vary, and the conditions on them that the search box takes.

const CONDITION = /^(\w+)(=|!=|<=|>=|<|>)(.+)$/;
const COMPARISONS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

// `case` and `kernel` count as fields.
const valueOf = (run, field) =>
  Object.hasOwn(run.fields, field) ? run.fields[field] : { case: run.name, kernel: run.kernel, __proto__: null }[field];

const allFields = distinct(data.runs.flatMap((run) => Object.keys(run.fields)));
const inOrder = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));

// Of one family's runs. A search has no fields.
function varyingFields(runs) {
  const cases = runs.filter((run) => !run.search);
  const fields = distinct(cases.flatMap((run) => Object.keys(run.fields)));
  return fields.filter((field) => cases.some((run) => run.fields[field] !== cases[0].fields[field]));
}

function holds(value, sign, wanted) {
  if (value === undefined) return false;
  if (COMPARISONS[sign]) return typeof value === "number" && COMPARISONS[sign](value, Number(wanted));
  const isIt = (word) => String(value).toLowerCase() === word || (typeof value !== "string" && +value === +word);
  return wanted.split(",").filter(Boolean).some(isIt) === (sign === "=");
}

const searchTerms = () => chosen("search").toLowerCase().replace(/\s*([!<>]=|[=<>])\s*/g, "$1").split(/\s+/);
const fieldNamed = (name) => [...allFields, "case", "kernel"].find((field) => field.toLowerCase() === name);

// A word, or a condition such as width=17, dtype=float16,float32 or width>256.
function testOf(term) {
  const [, name, sign, wanted] = term.match(CONDITION) ?? [];
  const field = fieldNamed(name);
  return field ? (run) => holds(valueOf(run, field), sign, wanted) : (run) => run.words.includes(term);
}

const unknownFields = () =>
  searchTerms().map((term) => term.match(CONDITION)?.[1]).filter((name) => name && !fieldNamed(name));
