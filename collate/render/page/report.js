"use strict";
// The controls and the table. Text from rows only ever goes in through textContent.
const reports = JSON.parse(document.getElementById("data").textContent);
const control = Object.fromEntries(["metric", "filter", "theme", "contenders"].map((id) => [id, document.getElementById(id)]));
const hidden = new Set();
const sorting = { key: null, descending: false };
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

function sortValue(line) {
  if (sorting.key === "workload" || sorting.key === "winner") return line[sorting.key];
  const cell = line.cells[sorting.key];
  return cell && (reports[control.metric.value].columns[sorting.key].baseline ? cell.median_ns : cell.ratio);
}

function inOrder(a, b) {
  const [x, y] = [sortValue(a), sortValue(b)];
  if (x == null || y == null) return (x == null) - (y == null); // gaps go last either way
  return (typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : x - y) * (sorting.descending ? -1 : 1);
}

function currentView() {
  const report = reports[control.metric.value], words = control.filter.value.toLowerCase().split(/\s+/);
  const lines = report.lines.filter((line) => words.every((word) => line.workload.toLowerCase().includes(word)));
  const siblings = new Map(reports.filter((other) => other.columns[0].label === report.columns[0].label)
    .map((other) => [other.metric, new Map(other.lines.map((line) => [line.workload, line]))]));
  return {
    ...report,
    lines: sorting.key === null ? lines : lines.sort(inOrder),
    columns: report.columns.map((column, index) => ({ ...column, index })).filter((column) => !hidden.has(column.label)),
    cellOf: (metric, line, column) => siblings.get(metric)?.get(line.workload)?.cells[column.index],
  };
}

function headerCell(text, key) {
  const cell = element("th"), button = element("button", text);
  if (sorting.key === key) cell.setAttribute("aria-sort", sorting.descending ? "descending" : "ascending");
  button.onclick = () => {
    Object.assign(sorting, { key, descending: sorting.key === key && !sorting.descending });
    draw();
  };
  cell.append(button);
  return cell;
}

function resultCell(cell, column) {
  const { shown } = cell, won = shown.verdict === "winner";
  const quiet = cell.status === "missing" || cell.status === "unsupported";
  const made = element("td", "", won ? "winner" : cell.status === "ok" ? "" : quiet ? "absent" : "lost");
  const ratio = column.baseline ? "" : `${shown.ratio} ${shown.interval}`.trim();
  const summary = element("summary", [won ? `★ ${shown.time}` : shown.time, ratio].filter(Boolean).join(" · "));
  const small = [won ? "" : shown.verdict, shown.rate, shown.roof && `roof ${shown.roof}`, ...shown.notes];
  summary.append(element("small", small.filter(Boolean).join(", ")));
  const details = element("details");
  details.append(summary, ...cell.details.map((text) => element("small", text)));
  made.append(details);
  return made;
}

function drawTable(view) {
  const row = (...cells) => {
    const made = element("tr");
    made.append(...cells);
    return made;
  };
  const [head, body, foot] = ["thead", "tbody", "tfoot"].map((tag) => element(tag));
  head.append(row(headerCell("Workload", "workload"),
    ...view.columns.map((column) => headerCell(column.label + (column.baseline ? " (baseline)" : ""), column.index)),
    headerCell("Winner", "winner")));
  for (const line of view.lines) {
    body.append(row(element("th", line.workload),
      ...view.columns.map((column) => resultCell(line.cells[column.index], column)), element("td", line.winner)));
  }
  foot.append(row(element("th", view.geomean),
    ...view.columns.map((column) => element("td", column.standing.filter(Boolean).join(", "))), element("td")));
  document.getElementById("table").replaceChildren(head, body, foot);
}

function drawContenders() {
  control.contenders.replaceChildren(...reports[control.metric.value].columns.map((column, index) => {
    const label = element("label"), box = element("input"), shape = element("span", ` ${SHAPES[index % SHAPES.length][1]} `);
    Object.assign(box, { type: "checkbox", checked: !hidden.has(column.label) });
    box.onchange = () => {
      hidden[box.checked ? "delete" : "add"](column.label);
      draw();
    };
    shape.style.color = COLOURS[index % COLOURS.length];
    label.append(box, shape, column.label);
    return label;
  }));
}

let chartTimer;
function draw() {
  const dark = control.theme.value === "auto" ? darkScheme.matches : control.theme.value === "dark";
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  const view = currentView();
  document.getElementById("heading").textContent = view.heading;
  document.getElementById("method").textContent = view.method;
  document.getElementById("legend").replaceChildren(...view.legend.flatMap(([name, text]) => [element("dt", name), element("dd", text)]));
  document.body.classList.toggle("long", view.lines.length > 30);
  drawTable(view);
  // Charts are slow on a large report, so typing does not wait for them.
  clearTimeout(chartTimer);
  document.body.ariaBusy = "true";
  chartTimer = setTimeout(() => {
    drawCharts(view);
    document.body.ariaBusy = "false";
  }, 200);
}

const several = new Set(reports.map((report) => report.columns[0].label)).size > 1;
reports.forEach((report, index) => control.metric.add(new Option(report.metric + (several ? `, ${report.columns[1].label}` : ""), index)));
control.metric.onchange = () => {
  drawContenders();
  draw();
};
control.filter.oninput = control.theme.onchange = darkScheme.onchange = draw;
document.getElementById("controls").onsubmit = (event) => event.preventDefault();
drawContenders();
draw();
