"use strict";
// The controls, and drawing what they ask for.
const control = Object.fromEntries(["metric", "filter", "theme", "details"].map((id) => [id, byId(id)]));
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const CHARTS = { ratios: ratiosChart, scaling: scalingChart, rooflines: rooflinesChart, dispatch: dispatchChart, errors: errorsChart, spread: spreadChart };
const FIRST_LINES = 25; // of the table, which are drawn before the first screen shows
const FEW_CELLS = 600; // with more, a chart waits until it comes near the screen

// This is all that the page shows. It is kept in the history, so that Back restores it whole.
const state = { metric: "0", filter: "", theme: "auto", details: false, hidden: [], sorting: { key: null, descending: false }, ...history.state };
if (!DATA.reports[state.metric]) state.metric = "0";
let view, later;

function viewOf(report) {
  const words = state.filter.toLowerCase().split(/[\s*]+/), allColumns = report.columns.map((column, index) => ({ ...column, index }));
  const siblings = new Map(DATA.reports.filter((other) => other.columns[0].name === report.columns[0].name)
    .map((other) => [other.metric, new Map(other.lines.map((line) => [line.workload, line]))]));
  const columns = allColumns.filter((column) => isNeeded(report, column.index) || !state.hidden.includes(column.name));
  const lines = report.lines.filter((line) => words.every((word) => line.workload.toLowerCase().includes(word)));
  return {
    ...report, allColumns, columns, allLines: report.lines, hasDetails: state.details,
    lines: lines.map((line) => contestAmong(line, columns, report.margin)),
    cellOf: (metric, line, column) => siblings.get(metric)?.get(line.workload)?.cells[column.index],
  };
}

const isNeeded = (report, index) => index === report.baseline || index === report.anchor;

function change(changes, redraw = draw) {
  history.replaceState(Object.assign(state, changes), "");
  redraw();
}

function drawContenders() {
  const report = DATA.reports[state.metric];
  byId("contenders").replaceChildren(...report.columns.map(({ name }, index) => {
    const box = element("input");
    Object.assign(box, { type: "checkbox", disabled: isNeeded(report, index), checked: isNeeded(report, index) || !state.hidden.includes(name) });
    box.onchange = () => change({ hidden: box.checked ? state.hidden.filter((own) => own !== name) : [...state.hidden, name] });
    return element("label", "", box, glyph({ index }), name);
  }));
}

function drawAnswer(made) {
  const part = (shown, all, noun) => shown.length < all.length ? `${shown.length} of ${counted(all.length, noun)}` : counted(all.length, noun);
  byId("scope").textContent = `This is the ${view.what} of ${part(view.columns, view.allColumns, "contender")} on ${part(view.lines, view.allLines, "workload")}.`;
  // Under `diff`, each contender has a report of its own.
  const views = DATA.reports.filter((other) => other.metric === view.metric).map(viewOf).filter((own) => own.lines.length);
  const empty = view.allLines.length ? `No workload matches “${state.filter.trim()}”. Clear the filter to see all ${view.allLines.length}.` : "There are no results.";
  const texts = views.length ? views.map((own) => headlineOf(own, overallOf(own))) : [empty];
  byId("answers").replaceChildren(...texts.map((text) => element("p", "answer", text)));
  byId("overall").replaceChildren(...overallChart(view, made));
  Object.assign(byId("empty"), { textContent: empty, hidden: view.lines.length > 0 });
  for (const part of document.querySelectorAll(".filtered")) part.hidden = !view.lines.length;
  const isWhole = state.metric === "0" && view.lines.length === view.allLines.length;
  for (const part of document.querySelectorAll(".unfiltered")) part.hidden = !isWhole;
}

function drawSettings() {
  const best = view.lines.filter((line) => line.best.length);
  byId("settings").hidden = !best.length;
  byId("settings").querySelector("dl").replaceChildren(...best.flatMap((line) => [
    element("dt", "", line.workload), element("dd", "", line.best.map(([lane, text]) => `${lane} ${text}`).join("; ")),
  ]));
}

// Each chart is drawn in a task of its own, so that typing does not wait for them all.
const waiting = [];
function drawWaiting() {
  const target = waiting.shift();
  document.body.ariaBusy = String(Boolean(target));
  if (!target) return;
  clearChart(target);
  target.classList.remove("stale");
  CHARTS[target.id](target, view);
  later = setTimeout(drawWaiting);
}

const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearScreen.unobserve(target);
    waiting.push(target);
  }
  clearTimeout(later);
  drawWaiting();
}, { rootMargin: "100px" });

function drawTheRest() {
  if (view.lines.length > FIRST_LINES) drawBody(view, state.sorting);
  const charts = view.lines.length ? Object.keys(CHARTS).map(byId) : [];
  if (view.lines.length * view.columns.length > FEW_CELLS) return charts.forEach((chart) => nearScreen.observe(chart));
  waiting.push(...charts);
  drawWaiting();
}

function draw() {
  const dark = state.theme === "auto" ? darkScheme.matches : state.theme === "dark";
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  view = viewOf(DATA.reports[state.metric]);
  const made = overallOf(view), isStarred = (text) => text.startsWith("*");
  drawAnswer(made);
  drawSettings();
  byId("heading").textContent = `Median ${view.what}` + (view.allColumns.length > 1 ? `, and its ratio to ${view.allColumns[view.baseline].name}` : "");
  byId("method").textContent = view.method;
  byId("starred").textContent = view.legend.find(isStarred) ?? "";
  byId("legend").replaceChildren(...view.legend.filter((text) => !isStarred(text)).map((text) => element("li", "", text)));
  document.body.classList.toggle("long", view.lines.length > FIRST_LINES);
  drawHead(view, (key) => {
    const sorting = { key, descending: state.sorting.key === key && !state.sorting.descending };
    change({ sorting }, () => drawBody(view, sorting));
  });
  drawBody(view, state.sorting, FIRST_LINES);
  drawTotals(view, made);
  nearScreen.disconnect();
  waiting.length = 0;
  for (const id of Object.keys(CHARTS)) byId(id).classList.add("stale");
  document.body.ariaBusy = "true";
  clearTimeout(later);
  later = setTimeout(drawTheRest, 250);
}

const several = new Set(DATA.reports.map((report) => report.columns[0].name)).size > 1;
if (several) control.metric.previousSibling.data = "Metric and contender ";
DATA.reports.forEach((report, index) => control.metric.add(new Option(report.metric + (several ? `, ${report.columns[1].name}` : ""), index)));
for (const [name, input] of Object.entries(control)) {
  const property = input.type === "checkbox" ? "checked" : "value";
  input[property] = state[name];
  input.oninput = () => {
    change({ [name]: input[property] });
    if (name === "metric") drawContenders();
  };
}
darkScheme.onchange = draw;
byId("controls").onsubmit = (event) => event.preventDefault();
addEventListener("hashchange", () => history.replaceState(state, "")); // a link within the page starts a new entry
drawContenders();
draw();
