"use strict";
// The table of results. Its cells take no focus, so that the keyboard gets past it at once.
function sorted(view, { key, descending }) {
  const valueOf = (line) => {
    if (key === "workload") return line.workload;
    if (key === "winner") return view.allColumns[line.winner]?.name;
    return line.cells[key]?.[key === view.baseline ? "median_ns" : "ratio"];
  };
  const names = new Intl.Collator("en", { numeric: true });
  return key === null ? view.lines : [...view.lines].sort((a, b) => {
    const [x, y] = [valueOf(a), valueOf(b)];
    if (x == null || y == null) return (x == null) - (y == null); // gaps go last either way
    return (typeof x === "string" ? names.compare(x, y) : x - y) * (descending ? -1 : 1);
  });
}

function drawHead(view, onSort) {
  const heading = (text, key) => {
    const button = element("button", "", text), cell = element("th", "", button);
    Object.assign(cell, { scope: "col", sortKey: key });
    button.onclick = () => onSort(key);
    return cell;
  };
  const names = view.columns.map((column) => heading(column.name + (column.index === view.baseline ? " (baseline)" : ""), column.index));
  const row = element("tr", "", heading("Workload", "workload"), ...names, heading("Winner", "winner"));
  byId("table").replaceChildren(element("thead", "", row), element("tbody"), element("tfoot"));
}

// Sorting leaves the head in place, and so the focus.
function drawBody(view, sorting, lines) {
  const table = byId("table");
  for (const cell of table.tHead.rows[0].cells) {
    cell.ariaSort = cell.sortKey !== sorting.key ? null : sorting.descending ? "descending" : "ascending";
  }
  table.tBodies[0].replaceChildren(...sorted(view, sorting).slice(0, lines).map((line) => tableRow(line.workload,
    view.columns.map((column) => resultCell(view, line, column)),
    view.allColumns[line.winner]?.name ?? line.why)));
}

function tableRow(title, cells, last) {
  const heading = element("th", "", title);
  heading.scope = "row";
  return element("tr", "", heading, ...cells, element("td", "last", last));
}

function namedCell(column, className, text, ...below) {
  const made = element("td", className, element("span", "figure", text), ...below.filter(Boolean).map((own) => element("small", "", own)));
  made.dataset.name = column.name;
  return made;
}

function resultCell(view, line, column) {
  const cell = line.cells[column.index], won = line.winner === column.index;
  const { time, ratio = "", interval = "", verdict, rate, roof, status } = cell.shown;
  const details = view.hasDetails ? [roof && `roof ${roof}`, ...cell.details ?? []] : [];
  if (status) return namedCell(column, cell.fault ? "lost" : "absent", status, ...details);
  const against = column.index === view.baseline ? "" : `${ratio} ${beside(interval)}`.trim();
  const remarks = [!won && verdict, rate, ...cell.notes ?? []].filter(Boolean).join(", ");
  return namedCell(column, won ? "winner" : cell.fault ? "lost" : "", [won ? `★ ${time}` : time, against].filter(Boolean).join(" · "), remarks, ...details);
}

function drawTotals(view, made) {
  const cells = view.columns.map((column) => {
    const mean = made.means.find((own) => own.column === column);
    const text = mean ? `${ratioText(mean.ratio)} ${mean.interval ? beside(intervalText(...mean.interval)) : ""}` : "";
    return namedCell(column, "", text, `wins ${winsOf(view, column)}`);
  });
  const title = made.means.length ? `Geometric mean of ${counted(made.lines.length, "workload")}` : "Overall";
  byId("table").tFoot.replaceChildren(...(view.allColumns.length > 1 ? [tableRow(title, cells, "")] : []));
}
