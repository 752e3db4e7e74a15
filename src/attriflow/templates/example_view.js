// Shows one example of examples.html, with all methods side by side. report/example_entries.py describes its data.
// No text of a user's passes through here as HTML.
"use strict";

const listElement = document.getElementById("examples");
const PALETTE = listElement.dataset.palette.split(" ");
const STRENGTH_FACTOR = Number(listElement.dataset.strengthFactor);
const LONG_TEXT = 400; // A text with more characters is shown in columns, since rows would lie far apart.

// `tag` may name classes, as in "div.panel". Children that are null, false or empty are left out.
function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

const textBlock = (...children) => Object.assign(element("div.text", ...children), { dir: "auto" });
const image = (tag, src, alt) => Object.assign(element(tag), { src, alt });
const colourOf = (strength) => PALETTE[Math.round(((strength + 1) / 2) * (PALETTE.length - 1))];

function formatted(value) {
  if (value === null) return "no value";
  const rounded = Number(value.toPrecision(3));
  return (rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded)).replace(/^-/, "\u2212");
}

function fromFloat16(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  return (bits >> 15 ? -1 : 1) * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

// The strength, from -1 to 1, and the score of each word, passage or region.
function unpacked(packedScores) {
  return packedScores.flatMap(([zero, extent, base64]) => {
    const bytes = atob(base64);
    return Array.from({ length: bytes.length / 2 }, (_, index) => {
      const bits = bytes.charCodeAt(2 * index) + 256 * bytes.charCodeAt(2 * index + 1);
      const strength = fromFloat16(bits) / STRENGTH_FACTOR;
      return { strength, score: zero + strength * extent };
    });
  });
}

// The references and then the methods, each with a `paint` that colours an element for one unit.
function scorersOf({ entry, run }, compared) {
  const scorer = (name, packedScores, isMarks) => {
    const units = unpacked(packedScores);
    const label = (index) => {
      const { score } = units[index];
      return isMarks ? (score ? "marked" : "not marked") : (score > 0 ? "+" : "") + formatted(score);
    };
    const paint = (target, index) => {
      if (isMarks) target.classList.toggle("marked", units[index].score > 0);
      else target.style.background = colourOf(units[index].strength);
      target.title = label(index);
      return target;
    };
    return { name, label, paint, count: units.length };
  };
  const references = entry.references.map(({ name, scores, is_marks, ranked }) => ({
    ...scorer(`Reference: ${name}`, scores, is_marks),
    ranked,
  }));
  const methods = run.methods.map(({ name, is_control }, number) => ({
    ...scorer(is_control ? `${name} (control)` : name, entry.methods[number]?.scores ?? [], false),
    method: entry.methods[number],
    isCompared: compared.includes(number),
  }));
  // The methods by which the list is sorted come next to each other.
  return [...references, ...methods.sort((a, b) => b.isCompared - a.isCompared)];
}

// A field's scored units, each with the gap before it. Python counts code points, and a string here would not.
function unitsOf({ text, cuts }) {
  const [characters, units] = [[...text], []];
  for (let index = 0, end = 0; index < cuts.length; index += 2) {
    const start = end + cuts[index];
    const gap = index ? characters.slice(end, start).join("") : "";
    end = start + cuts[index + 1];
    units.push({ gap, text: characters.slice(start, end).join("") });
  }
  return units;
}

const signNote = ({ method }) => method?.signed === false && element("small.note", " no sign");

function panel(scorer, ...content) {
  return element(
    scorer.isCompared ? "div.panel.compared" : "div.panel",
    element("div.name", element("bdi", scorer.name), signNote(scorer), element("span.score")),
    scorer.count ? content : element("div.note", "This method has no explanation of this example."),
  );
}

// A tap or an arrow key chooses one unit in all the panels at once, and each panel's heading gives its score.
function linkPanels(panels, scorers, unitName, columns) {
  const scored = [...panels.querySelectorAll(".panel:not(.input)")]
    .map((shown, number) => ({ shown, scorer: scorers[number], units: [...shown.querySelectorAll(".unit")] }))
    .filter(({ units }) => units.length);
  const invitation = `To read the scores, tap a ${unitName}, or move here with Tab and use the arrow keys.`;
  const spoken = element("p.spoken");
  let chosen = null;

  function choose(index) {
    if (!scored[0].units[index]) return;
    for (const { shown, scorer, units } of scored) {
      units[chosen]?.classList.remove("chosen");
      units[index].classList.add("chosen");
      shown.querySelector(".score").textContent = scorer.label(index);
    }
    const [box, unit] = [scored[0].shown.querySelector(".texts"), scored[0].units[index]];
    const top = box ? unit.offsetTop - box.scrollTop : 0;
    if (top < 0 || top + unit.offsetHeight > box?.clientHeight) box.scrollTop += top - box.clientHeight / 2;
    chosen = index;
    const place = columns ? `Row ${Math.floor(index / columns) + 1}, column ${(index % columns) + 1}` : "";
    const scores = scored.map(({ scorer }) => `${scorer.name} ${scorer.label(index)}`).join(", ");
    spoken.textContent = `${place || scored[0].units[index].textContent}: ${scores}`;
  }

  spoken.setAttribute("role", "status");
  panels.setAttribute("role", "group");
  panels.setAttribute("aria-label", invitation);
  panels.tabIndex = 0;
  for (const { units } of scored) units.forEach((unit, index) => (unit.onclick = () => choose(index)));
  panels.onkeydown = (event) => {
    const right = getComputedStyle(scored[0].units[chosen ?? 0]).direction === "rtl" ? -1 : 1;
    const step = { ArrowRight: right, ArrowLeft: -right, ArrowDown: columns, ArrowUp: -columns }[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(chosen === null ? 0 : chosen + step);
  };
  return [panels, element("p.note.hint", invitation), spoken];
}

// Long texts scroll together, so that all the panels show the same stretch.
function scrollTogether(boxes) {
  let top = 0;
  for (const box of boxes) {
    box.onscroll = () => {
      if (Math.abs(box.scrollTop - top) < 1) return; // This box has only followed another.
      top = box.scrollTop;
      for (const other of boxes) if (other !== box) other.scrollTop = top;
    };
  }
}

function wordPanels(fields, scorers, unitName) {
  const unitsByField = fields.map(unitsOf);
  const panels = scorers.map((scorer) => {
    if (!scorer.count) return panel(scorer);
    let index = 0;
    const painted = ({ gap, text }) => [gap, scorer.paint(element("span.unit", text), index++)];
    const texts = fields.flatMap((field, number) => [
      field.name && element("bdi.name", field.name),
      textBlock(unitsByField[number].flatMap(painted)),
    ]);
    const ranking = element("div.note", "Best first: ", element("bdi", scorer.ranked?.join(", ")));
    return panel(scorer, element("div.texts", texts), scorer.ranked?.length > 1 && ranking);
  });
  scrollTogether(panels.flatMap((shown) => shown.querySelector(".texts") ?? []));
  const isLong = unitsByField.flat().reduce((length, unit) => length + unit.text.length, 0) > LONG_TEXT;
  return linkPanels(element(isLong ? "div.panels.long" : "div.panels", panels), scorers, unitName, 0);
}

// Sentences and passages are too long to repeat for each method, so each is shown once, with all its scores.
function passageRows(fields, scorers) {
  let index = -1;
  return fields.flatMap((field) => [
    field.name && element("bdi.name", field.name),
    ...unitsOf(field).map(({ text }) => {
      index += 1;
      const chips = scorers.map((scorer) => {
        const score = element("span.score", scorer.count ? scorer.label(index) : "no score");
        const chip = element(scorer.isCompared ? "div.chip.compared" : "div.chip", element("bdi", scorer.name), score);
        return scorer.count ? scorer.paint(chip, index) : chip;
      });
      return element("div.passage", textBlock(text), element("div.chips", chips));
    }),
  ]);
}

function colourBar(startStrength, labels) {
  const bar = element("div.bar");
  bar.style.background = `linear-gradient(to right, ${[startStrength, (startStrength + 1) / 2, 1].map(colourOf)})`;
  return [bar, element("div.bar-labels", labels.map((label) => element("span", label)))];
}

function mapPanels(entry, scorers) {
  const [rows, columns] = entry.regions;
  const title = "The model's input";
  const input = () =>
    entry.photo && element("div.panel.input", element("div.name", title), image("img", entry.photo, title));
  const regionPanels = scorers.map((scorer) => {
    if (!scorer.count) return panel(scorer);
    const regions = Array.from({ length: scorer.count }, (_, index) => scorer.paint(element("span.unit"), index));
    const map = element("div.map", regions, entry.photo && image("img", entry.photo, ""));
    map.style.gridTemplate = `repeat(${rows}, 1fr) / repeat(${columns}, 1fr)`;
    map.style.aspectRatio = entry.aspect_ratio;
    return panel(scorer, map, ...colourBar(...scorer.method.bar));
  });
  const regions = element(
    "div",
    linkPanels(element("div.panels.maps", input(), regionPanels), scorers, "region", columns),
    element("p.note", "A region's score is the sum of its pixels' scores."),
  );
  if (!scorers.some(({ method }) => method?.pixels)) return [regions];

  const pixelPanels = scorers.map((scorer) => {
    if (!scorer.count) return panel(scorer);
    const [uri, labels] = scorer.method.pixels;
    const [barStart] = scorer.method.bar;
    return panel(scorer, image("img.pixels", uri, `Heat map: ${scorer.name}`), ...colourBar(barStart, labels));
  });
  const note = element("p.note", "The strongest 1% of the pixels all get the full colour.");
  const pixels = element("div", element("div.panels.maps", input(), pixelPanels), note);
  pixels.hidden = true;
  const toggle = Object.assign(element("input"), { type: "checkbox" });
  toggle.onchange = () => ([regions.hidden, pixels.hidden] = [toggle.checked, !toggle.checked]);
  return [element("label.switch", toggle, " Show single pixels"), regions, pixels];
}

function valueTable({ entry, run }) {
  const arrows = { higher: " \u2191", lower: " \u2193" };
  const rows = run.metrics.map(({ label, direction }, number) => {
    const cells = entry.values[number]?.map((value) => element("td", value === null ? "\u2013" : formatted(value)));
    return cells && element("tr", element("th", label, arrows[direction]), cells);
  });
  const header = element("tr", element("th"), run.methods.map(({ name }) => element("th", name)));
  return element(
    "details.values",
    element("summary", "The metrics on this example"),
    element("div.scroll", element("table", header, rows)),
    element("p.note", "An arrow points to the better values. A dash means that the metric has no value here."),
  );
}

// `compared` holds the positions, in the run's methods, of those by which the list is sorted.
function exampleView(example, compared) {
  const { entry, run } = example;
  const scorers = scorersOf(example, compared);
  const scoredFields = entry.fields.filter(({ cuts }) => cuts.length);
  const context = (name, text) => text && element("div.context", element("bdi.name", name), textBlock(text));
  let comparison;
  if (entry.regions) comparison = mapPanels(entry, scorers);
  else if (["sentence", "passage"].includes(run.unit)) comparison = passageRows(scoredFields, scorers);
  else comparison = wordPanels(scoredFields, scorers, run.unit);
  const cutNotice = element("summary", "Only a part of the input fitted the model. Show all of it");
  return element(
    "div.view",
    entry.fields.map(({ name, text, cuts }) => !cuts.length && context(`${name} (not scored)`, text)),
    context("Response", entry.response),
    context("Contrasted with", entry.foil),
    context("The data's answer", run.is_judged && entry.answers.join(" | ")),
    comparison,
    entry.is_cut && element("details", cutNotice, scoredFields.map(({ name, text }) => context(name, text))),
    valueTable(example),
  );
}
