"use strict";

const natural = new Intl.Collator("en", { numeric: true });

function sortBy(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = (a, b) => {
    if (!header.classList.contains("number")) return sign * natural.compare(a.textContent, b.textContent);
    // A missing value is neither the best nor the worst, so it goes last in both directions.
    const missing = (cell) => cell.dataset.value === undefined;
    return missing(a) || missing(b) ? missing(a) - missing(b) : sign * (a.dataset.value - b.dataset.value);
  };
  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[header.cellIndex], b.cells[header.cellIndex])));
}

function nearestSpot(series, { x, y }) {
  let nearest = null;
  let reach = 24;
  for (const { group, label, spots } of series) {
    for (const [left, right, height, value] of spots) {
      const distance = Math.hypot(Math.max(left - x, x - right, 0), height - y);
      if (distance < reach) [reach, nearest] = [distance, { group: String(group), text: `${label}\n${value}` }];
    }
  }
  return nearest;
}

function showValuesOnHover(figure) {
  const tooltip = document.getElementById("tooltip");
  const svg = figure.querySelector("svg");
  let series; // It is parsed on first use, which keeps a large page quick to open.
  const emphasise = (group) => {
    for (const other of svg.querySelectorAll("[data-group]")) {
      other.classList.toggle("dimmed", group !== undefined && other.dataset.group !== group);
    }
  };
  const show = (event) => {
    series ??= JSON.parse(figure.querySelector("script").textContent);
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const spot = nearestSpot(series, pointer);
    emphasise(spot?.group ?? event.target.closest("[data-group]")?.dataset.group);
    tooltip.hidden = !spot;
    if (!spot) return;
    tooltip.textContent = spot.text;
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight)}px`;
  };
  svg.addEventListener("pointermove", show);
  // A finger leaves before its click, so a tap shows the value until the next touch.
  svg.addEventListener("click", show);
  svg.addEventListener("pointerleave", () => {
    tooltip.hidden = true;
    emphasise(undefined);
  });
}

for (const header of document.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
document.querySelectorAll("figure").forEach(showValuesOnHover);
addEventListener("touchstart", () => (document.getElementById("tooltip").hidden = true));
