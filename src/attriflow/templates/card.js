// A card shows the score of the word that the reader chooses, and selecting a part of a response recolours it. No text
// of a user's passes through here as HTML.
(() => {
  const findAll = (root, selector) => [...root.querySelectorAll(selector)];
  const isPress = (event) => event.key === "Enter" || event.key === " ";
  const isShortcut = (event) => event.altKey || event.ctrlKey || event.metaKey;

  function addElement(parent, tag, className, text = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
  }

  // A tap or the arrow keys choose a word or passage, and a line under the input gives its score. That line also has
  // the button that leads back to the list of sources. Returns the function that shows the chosen score anew.
  function linkUnits(card, units) {
    const readout = addElement(card.querySelector(".af-input"), "div", "af-readout");
    const score = addElement(readout, "span", "af-note", "Tap the text, or use the \u2190 \u2192 keys, to read a score.");
    const back = addElement(readout, "button", "af-back", "Back to the sources");
    score.setAttribute("role", "status");
    back.hidden = true;
    let [chosen, cameFrom] = [null, null];

    function showScore() {
      if (!chosen) return;
      const characters = [...chosen.textContent];
      score.textContent = "";
      addElement(score, "bdi", "", characters.slice(0, 40).join("") + (characters.length > 40 ? "\u2026" : ""));
      addElement(score, "b", "", ` ${chosen.title}`);
    }

    function goBack() {
      // If another part of the response has been selected since, the source that was followed is hidden.
      (cameFrom.closest("[hidden]") ? card.querySelector(".af-choice:not([hidden]) li") : cameFrom).focus();
      back.hidden = true;
    }

    back.onclick = goBack;
    units.forEach((unit, index) => {
      unit.tabIndex = index ? -1 : 0;
      unit.onfocus = () => {
        (chosen ?? units[0]).tabIndex = -1;
        chosen = unit;
        unit.tabIndex = 0;
        showScore();
      };
      unit.onclick = () => unit.focus();
      unit.onkeydown = (event) => {
        if (event.key === "Escape" && !back.hidden) goBack();
        const right = getComputedStyle(unit).direction === "rtl" ? -1 : 1;
        const step = { ArrowRight: right, ArrowLeft: -right }[event.key];
        if (!step || isShortcut(event) || event.shiftKey) return;
        event.preventDefault();
        event.stopPropagation();
        units[index + step]?.focus();
      };
    });

    for (const source of findAll(card, "li[data-unit]")) {
      const follow = () => {
        cameFrom = source;
        back.hidden = false;
        units[source.dataset.unit].focus();
      };
      source.tabIndex = 0;
      source.setAttribute("role", "link");
      source.onclick = follow;
      source.onkeydown = (event) => {
        if (!isPress(event)) return;
        event.preventDefault();
        follow();
      };
    }
    return showScore;
  }

  function linkParts(card, units, showScore) {
    const [parts, choices] = [findAll(card, ".af-part"), findAll(card, ".af-choice")];
    if (!parts.length) return;

    function select(number) {
      const data = choices[number].dataset;
      const [colours, scores, scales] = [data.colours.split(" "), data.scores.split(" "), data.scales.split("|")];
      units.forEach((unit, index) => {
        unit.style.background = colours[index];
        unit.title = scores[index];
        if (unit.parentNode.matches(".af-passage")) {
          unit.parentNode.querySelector(".af-passage-score").textContent = scores[index];
        }
      });
      findAll(card, ".af-scale").forEach((scale, index) => (scale.textContent = scales[index]));
      showScore();
      choices.forEach((choice, index) => (choice.hidden = index !== number));
      parts.forEach((part, index) => {
        part.setAttribute("aria-checked", index === number);
        part.tabIndex = index === number ? 0 : -1;
      });
    }

    function numberAfter(key, number) {
      const right = getComputedStyle(card.querySelector(".af-response")).direction === "rtl" ? -1 : 1;
      const step = { ArrowRight: right, ArrowLeft: -right, ArrowDown: 1, ArrowUp: -1, Enter: 0, " ": 0 }[key];
      if (step !== undefined) return (number + step + parts.length) % parts.length;
      return { Escape: 0, Home: 1, End: parts.length - 1 }[key];
    }

    parts.forEach((part, number) => {
      part.setAttribute("role", "radio");
      part.onclick = () => select(number);
      part.onkeydown = (event) => {
        const next = numberAfter(event.key, number);
        if (next === undefined || isShortcut(event)) return;
        event.preventDefault();
        event.stopPropagation(); // Or the notebook would move to another cell.
        select(next);
        parts[next].focus();
      };
    });
    const group = card.querySelector(".af-parts");
    group.setAttribute("role", "radiogroup");
    group.setAttribute("aria-label", "Parts of the response");
    // These are written here, since without the script they would promise what does not work.
    card.querySelector(".af-hint").textContent = "Select a part, by click or arrow keys.";
    parts[0].textContent = "All parts";
    select(0);
  }

  // Some notebooks run an output's script elsewhere in the page. It then finds the cards that are new.
  for (const card of findAll(document.currentScript?.closest(".attriflow-output") ?? document, ".attriflow")) {
    if (card.isLinked) continue;
    card.isLinked = true;
    const units = findAll(card, ".af-unit");
    if (units.length) linkParts(card, units, linkUnits(card, units));
  }
})();
