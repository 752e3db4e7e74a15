// Selecting a part of a response recolours its card. No text of a user's passes through here as HTML.
(() => {
  const findAll = (root, selector) => [...root.querySelectorAll(selector)];
  const isPress = (event) => event.key === "Enter" || event.key === " ";

  function linkSources(card, units) {
    for (const source of findAll(card, "li[data-unit]")) {
      const show = () => {
        const unit = units[source.dataset.unit];
        unit.tabIndex = -1;
        unit.focus();
        // Escape leads back to the list.
        unit.onkeydown = (event) => event.key === "Escape" && source.focus();
      };
      source.tabIndex = 0;
      source.setAttribute("role", "link");
      source.onclick = show;
      source.onkeydown = (event) => {
        if (!isPress(event)) return;
        event.preventDefault();
        show();
      };
    }
  }

  function linkParts(card, units) {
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
        if (next === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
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
    linkSources(card, units);
    linkParts(card, units);
  }
})();
