"use strict";
// What all the scripts use. Text from rows only ever goes in through textContent.
const byId = (id) => document.getElementById(id);
const DATA = JSON.parse(byId("data").textContent);
for (const cell of DATA.reports.flatMap((report) => report.lines).flatMap((line) => line.cells)) {
  cell.loss = cell.loss === "unknown" ? Infinity : cell.loss ?? null; // as Python's rules take it
}

// A column's `title` is its name, with its loss on these lines.
function titled(column, lines) {
  const losses = lines.map((line) => line.cells[column.index]).filter((cell) => cell.shown.time).map((cell) => cell.loss);
  return { ...column, losses, title: python.with_loss(column.name, losses) };
}

// Each contender has a shape as well as a colour, so that no chart needs colour.
const SHAPES = [
  ["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["diamond", "◆"], ["x", "✖"], ["star", "✦"],
  ["circle-open", "○"], ["square-open", "□"], ["triangle-up-open", "△"], ["diamond-open", "◇"],
  ["triangle-down", "▼"], ["cross", "✚"],
];
const COLOURS = ["#2f7fd1", "#e07b00", "#0f9d6f", "#c85fa0", "#8a6ee0", "#d1453b", "#8a8f1f"];
const colourOf = (column) => COLOURS[column.index % COLOURS.length];
const shapeOf = (column) => SHAPES[column.index % SHAPES.length];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function glyph(column) {
  const made = element("span", "glyph", shapeOf(column)[1]);
  made.style.color = colourOf(column);
  made.ariaHidden = "true";
  return made;
}

const legendOf = (columns) => element("p", "key", ...columns.map((column) => element("span", "", glyph(column), column.title)));

// These follow numbers.py and text.py.
const decimal = (value, digits) => value.toLocaleString("en", { useGrouping: false, ...digits });
const threeFigures = (value) => decimal(value, value >= 99.95 ? { maximumFractionDigits: 0 } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const short = (value) => decimal(value, { maximumSignificantDigits: 4 });
const ratioText = (ratio) => `${ratio >= 0.1 && ratio < 2 ? ratio.toFixed(3) : threeFigures(ratio)}×`;
const listed = (names) => [names.slice(0, -1).join(", "), ...names.slice(-1)].filter(Boolean).join(" and ");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const WIDEST_SHOWN = 100;

function intervalText(low, high) {
  const factor = Math.sqrt(high / low);
  if (factor < 1.1) return `±${Math.max(100 * (factor - 1), 0.1).toFixed(1)}%`;
  if (factor < 1.5) return `±${(100 * (factor - 1)).toFixed(0)}%`;
  return high < WIDEST_SHOWN * low ? `${threeFigures(low)}–${threeFigures(high)}` : "wide";
}

const beside = (interval) => /^(±|$)/.test(interval) ? interval : `(${interval})`;

const roundStep = (rough) => [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);

// Round numbers for a logarithmic axis, however narrow or wide it is.
function ticksBetween(low, high, most) {
  const decades = Math.log10(high / low), found = [];
  if (decades < 0.6) {
    const step = roundStep((high - low) / most);
    for (let count = Math.ceil(low / step); count * step <= high; count++) found.push(count * step);
    return found;
  }
  const every = Math.ceil(decades / most), steps = 3 * decades <= most ? [1, 2, 5] : 2 * decades <= most ? [1, 3] : [1];
  for (let power = every * Math.floor(Math.log10(low) / every); 10 ** power <= high; power += every) {
    found.push(...steps.map((step) => step * 10 ** power));
  }
  return found.filter((tick) => low <= tick && tick <= high);
}
