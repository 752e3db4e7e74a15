// The list of examples.html: its search, filters and sorting. The choices are kept in the address, after the "#".

const BATCH = 25; // How many examples are added to the list at a time.
const EXCERPT = 220;
const [ALL, DISAGREEMENT, METRIC] = ["", "disagreement", "metric:"];
const UNJUDGED = " An example that it does not judge has no value, and comes last. By default, a reference judges only right predictions.";

const form = document.getElementById("choices");
const menus = form.elements;
const moreButton = document.getElementById("more");
const runs = [];
const examples = [...document.querySelectorAll("script.run")].flatMap((script) => {
  const [run, entries] = JSON.parse(script.textContent);
  runs.push(run);
  return entries.map((entry) => ({ run, entry, isWrong: run.is_judged && entry.label !== entry.predicted }));
});
let matches = [];

const distinct = (values) => [...new Set(values)];
const folded = (text) => text.normalize("NFC").toLowerCase();
const searchTerms = () => folded(menus.search.value).split(/[\s"\u201c\u201d]+/).filter(Boolean);
const sortedMetric = (run) => run.metrics.findIndex(({ name }) => METRIC + name === menus.sort.value);
const isChosen = (key, value) => menus[key].value === ALL || menus[key].value === String(value);

// `options` are pairs of a value and its label. The menu keeps the `wanted` value if that is among them.
function fillMenu(key, options, wanted, isShown = options.length > 2) {
  const menu = menus[key];
  const signature = JSON.stringify(options);
  if (menu.signature !== signature) {
    menu.signature = signature;
    menu.replaceChildren();
    for (const [value, label] of options) menu.add(new Option(label, value));
  }
  menu.selectedIndex = Math.max(0, options.findIndex(([value]) => value === wanted.get(key)));
  menu.parentElement.hidden = !isShown;
}

// Each menu offers only what the menus before it leave.
function fillMenus(wanted) {
  const withAll = (values, all = "All") => [[ALL, all], ...distinct(values).map((value) => [`${value}`, `${value}`])];
  const search = wanted.get("search") ?? "";
  if (menus.search.value !== search) menus.search.value = search; // Setting it would interrupt an input method.
  let chosenRuns = runs;
  for (const key of ["dataset", "model", "seed"]) {
    fillMenu(key, withAll(chosenRuns.map((run) => run[key])), wanted);
    chosenRuns = chosenRuns.filter((run) => isChosen(key, run[key]));
  }
  const withClasses = new Set(chosenRuns.filter((run) => run.has_classes));
  const labels = distinct(examples.filter(({ run }) => withClasses.has(run)).map(({ entry }) => entry.label));
  fillMenu("label", withAll(labels.sort()), wanted, labels.length > 0);
  const outcomes = [[ALL, "Right and wrong"], ["wrong", "Only wrong ones"], ["right", "Only right ones"]];
  fillMenu("outcome", chosenRuns.some((run) => run.is_judged) ? outcomes : outcomes.slice(0, 1), wanted);

  const metrics = new Map(chosenRuns.flatMap((run) => run.metrics.map(({ name, label }) => [METRIC + name, label])));
  const sortings = [[ALL, "The order of the test set"], [DISAGREEMENT, "How far two methods disagree"], ...metrics];
  fillMenu("sort", sortings, wanted, true);
  const methods = chosenRuns.flatMap((run) => run.methods.map(({ name }) => name));
  const [byDisagreement, byMetric] = [menus.sort.value === DISAGREEMENT, menus.sort.value.startsWith(METRIC)];
  for (const key of ["first", "second"]) fillMenu(key, withAll(methods, "Any method"), wanted, byDisagreement);
  fillMenu("method", withAll(methods, "The mean of the methods"), wanted, byMetric);
  const [usual, reversed] = byDisagreement ? ["Most disagreement", "Least disagreement"] : ["Lowest", "Highest"];
  fillMenu("order", [[ALL, `${usual} first`], ["reversed", `${reversed} first`]], wanted, byDisagreement || byMetric);
}

function searchedText({ entry, run }) {
  const classes = run.has_classes ? [entry.label, entry.predicted] : [];
  const texts = entry.fields.map(({ text }) => text);
  return [...texts, entry.response ?? "", ...entry.answers, ...classes, entry.id].join("\n");
}

function passesFilters(example, terms) {
  const { run, entry } = example;
  return (
    ["dataset", "model", "seed"].every((key) => isChosen(key, run[key])) &&
    isChosen("label", run.has_classes ? entry.label : ALL) &&
    isChosen("outcome", run.is_judged ? (example.isWrong ? "wrong" : "right") : ALL) &&
    terms.every((term) => (example.searched ??= folded(searchedText(example))).includes(term))
  );
}

// The positions of the run's methods that a menu stands for. Controls count only if too few other methods exist.
function chosenMethods(run, key, fewest) {
  const positions = (test) => run.methods.flatMap((method, number) => (test(method) ? [number] : []));
  if (menus[key].value !== ALL) return positions(({ name }) => name === menus[key].value);
  const proper = positions(({ is_control }) => !is_control);
  return proper.length >= fewest ? proper : positions(() => true);
}

// Returns a function that gives, for each of the run's examples, the value that it is sorted by (or null), a sentence
// with that value, and the methods that it comes from.
function sortKeyFor(run) {
  const names = run.methods.map(({ name }) => name);
  if (menus.sort.value === DISAGREEMENT) {
    const [firsts, seconds] = ["first", "second"].map((key) => chosenMethods(run, key, 2));
    const pairs = names
      .flatMap((_, a) => names.flatMap((_, b) => (a < b ? [{ a, b }] : [])))
      .map((pair, position) => ({ ...pair, position }))
      .filter(({ a, b }) => (firsts.includes(a) && seconds.includes(b)) || (firsts.includes(b) && seconds.includes(a)));
    return ({ correlations }) => {
      let [value, methods] = [null, []];
      for (const { a, b, position } of pairs) {
        const correlation = correlations[position];
        if (correlation !== null && (value === null || correlation < value)) [value, methods] = [correlation, [a, b]];
      }
      const subject = value === null ? "Two methods" : methods.map((number) => names[number]).join(" and ");
      return { value, methods, subject: `${subject}, rank correlation` };
    };
  }
  const [metric, methods] = [sortedMetric(run), chosenMethods(run, "method", 1)];
  const subject = `${menus.sort.selectedOptions[0].text}, ${menus.method.value || "mean of the methods"}`;
  return ({ values }) => {
    const defined = methods.map((number) => values[metric]?.[number] ?? null).filter((value) => value !== null);
    const value = defined.length ? defined.reduce((sum, term) => sum + term) / defined.length : null;
    return { value, methods: menus.method.value ? methods : [], subject };
  };
}

function findMatches() {
  const terms = searchTerms();
  const passing = examples.filter((example) => passesFilters(example, terms));
  if (menus.sort.value === ALL) return passing.map((example) => ({ example, methods: [] }));
  const sortKeys = new Map(runs.map((run) => [run, sortKeyFor(run)]));
  const sign = menus.order.value === ALL ? 1 : -1;
  // Examples without a value come last in either order.
  return passing
    .map((example) => ({ example, ...sortKeys.get(example.run)(example.entry) }))
    .sort((a, b) => (a.value === null) - (b.value === null) || sign * (a.value - b.value));
}

// The start of the example's text, or the stretch around the first word of the search.
function excerpt({ entry }) {
  // A question says more about an example than the start of its context does, and is the shorter text.
  const texts = entry.fields.map(({ text }) => text).sort((a, b) => a.length - b.length);
  const text = [...texts, entry.response].filter(Boolean).join(" \u00b7 ").replace(/\s+/g, " ").normalize("NFC");
  const term = searchTerms().find((term) => folded(text).includes(term)) ?? "";
  const at = folded(text).indexOf(term);
  const start = at + term.length > EXCERPT ? Math.max(0, at - EXCERPT / 2) : 0;
  const end = Math.max(start + EXCERPT, at + term.length);
  const shown = element(
    "span.excerpt",
    start > 0 && "\u2026",
    text.slice(start, at).replace(/^[\udc00-\udfff]/, ""), // A cut may have halved a character, such as an emoji.
    term && element("mark", text.slice(at, at + term.length)),
    text.slice(at + term.length, end).replace(/[\ud800-\udbff]$/, ""),
    end < text.length && "\u2026",
  );
  return Object.assign(shown, { dir: "auto" });
}

function listItem({ example, value, methods, subject }) {
  const { entry, run, isWrong } = example;
  const className = (name) => element("b", element("bdi", name));
  const probability = entry.probability && ` (${entry.probability})`;
  const facts = element(
    "span.facts",
    isWrong && element("span.tag.wrong", "Wrong"),
    run.has_classes && element("span", "true class ", className(entry.label)),
    run.has_classes && element("span", "predicted ", className(entry.predicted), probability),
    element("span", element("bdi", run.model), ", seed ", String(run.seed)),
    element("span", element("bdi", run.dataset), ", id ", element("bdi", entry.id)),
  );
  const summary = element(
    "summary",
    entry.photo && image("img.thumbnail", entry.photo, ""),
    facts,
    excerpt(example),
    subject && element("span.sorted-by", `${subject}: ${formatted(value)}`),
  );
  const item = element("details.example", summary);
  item.fill = () => item.childElementCount > 1 || item.append(exampleView(example, methods));
  item.ontoggle = item.fill;
  return item;
}

function showMore() {
  const items = matches.slice(listElement.childElementCount).slice(0, BATCH).map(listItem);
  listElement.append(...items);
  const count = (number) => number.toLocaleString("en");
  const choices = [...menus]
    .filter((menu) => menu.name && menu.value !== ALL && !menu.parentElement.hidden)
    .map((menu) => ` ${menu.parentElement.firstChild.textContent}: ${menu.selectedOptions?.[0].text ?? menu.value}.`);
  moreButton.hidden = listElement.childElementCount === matches.length;
  const hasRepeats = new Set(runs.map(({ dataset }) => dataset)).size < runs.length;
  document.getElementById("count").replaceChildren(
    `${count(matches.length)} of ${count(examples.length)} examples`,
    hasRepeats ? ", counted once for each model and seed." : ".",
    moreButton.hidden ? "" : ` The first ${count(listElement.childElementCount)} are listed.`,
    element("span.printed", choices),
  );
  return items;
}

function show(wanted) {
  fillMenus(wanted);
  matches = findMatches();
  const metric = runs.map((run) => run.metrics[sortedMetric(run)]).find(Boolean);
  const direction = { higher: " Higher is better.", lower: " Lower is better." }[metric?.direction] ?? "";
  document.getElementById("metric").textContent = metric ? metric.description + direction + UNJUDGED : "";
  document.getElementById("disagreement").hidden = menus.sort.value !== DISAGREEMENT;
  listElement.replaceChildren();
  const [first] = showMore();
  if (first) Object.assign(first, { open: true }).fill();
}

function showAndRemember(wanted) {
  show(wanted);
  const choices = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ALL));
  try {
    history.replaceState(null, "", `#${choices}`);
  } catch {
    // A page within a sandboxed frame, as in MLflow, may not change its address.
  }
}

form.oninput = () => showAndRemember(new FormData(form));
form.onsubmit = (event) => event.preventDefault();
document.getElementById("clear").onclick = () => showAndRemember(new FormData());
moreButton.onclick = () => showMore()[0].firstChild.focus();
window.onhashchange = () => show(new URLSearchParams(location.hash.slice(1)));
window.onhashchange();
