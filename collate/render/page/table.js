"use strict";
// The table of results. Its cells take no focus, so that the keyboard gets past it at once.
const LONGEST_CAUSE = 60; // in a cell, which links to all of it
const outcomeText = (view, line) => line.winner ? titled(line.winner, [line]).title : view.whys[line.no_winner];

// A contender's column goes by ratio. Results with only a time follow, and gaps are last either way.
function sorted(view, { key, descending }) {
  const placeOf = (line) => {
    if (key === "workload") return [0, line.workload];
    if (key === "winner") return [line.winner === null ? 1 : 0, outcomeText(view, line)];
    const { ratio, median_ns } = line.cells[key] ?? {};
    return ratio && key !== view.baseline ? [0, ratio] : median_ns ? [1, median_ns] : [2, 0];
  };
  const names = new Intl.Collator("en", { numeric: true });
  return key === null ? view.lines : [...view.lines].sort((a, b) => {
    const [[ours, x], [theirs, y]] = [placeOf(a), placeOf(b)];
    return ours - theirs || (typeof x === "string" ? names.compare(x, y) : x - y) * (descending ? -1 : 1);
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
  table.tBodies[0].replaceChildren(...view.lines.slice(0, lines).map((line) => tableRow(line.workload,
    view.columns.map((column) => resultCell(view, line, column)),
    outcomeText(view, line))));
}

function tableRow(title, cells, last) {
  const heading = element("th", "", title);
  heading.scope = "row";
  return element("tr", "", heading, ...cells, element("td", "last", last));
}

// A narrow column breaks a figure only between its parts.
function namedCell(column, className, parts, ...below) {
  const figure = parts.filter(Boolean).flatMap((part, place) => [place ? " " : "", element("span", "", part)]);
  const made = element("td", className, element("span", "figure", ...figure), ...below.filter(Boolean).map((text) => element("small", "", text)));
  made.dataset.name = column.name;
  return made;
}

function resultCell(view, line, column) {
  const cell = line.cells[column.index], won = line.winner === column;
  const { time, ratio = "", interval = "", verdict, peak, rate, roof, status, loss_phrase } = cell.shown;
  const details = view.hasDetails ? [roof && `roof ${roof}`, ...cell.details ?? []] : [];
  if (status && !cell.fault) return namedCell(column, "absent", [status], ...details);
  if (status) return namedCell(column, "lost", [status], causeLink(cell), ...details);
  const against = column.index === view.baseline ? "" : `${ratio} ${beside(interval)}`.trim();
  const remarks = [!won && verdict, peak && `peak ${peak}`.replaceAll(" ", "\u00a0"), rate, ...cell.notes ?? []].filter(Boolean).join(", ");
  const parts = [`${won ? "★ " : ""}${time}`, ...loss_phrase ? [`at ${loss_phrase}`] : []];
  if (against) parts.push(`${parts.pop()} ·`, against);
  return namedCell(column, won ? "winner" : cell.fault ? "lost" : "", parts, remarks, cell.fault && causeLink(cell), ...details);
}

function causeLink(cell) {
  const cause = cell.shown.cause ?? "No cause was given", text = cause.length > LONGEST_CAUSE ? `${cause.slice(0, LONGEST_CAUSE)}…` : cause;
  return Object.assign(element("a", "", text), { href: cell.link, tabIndex: -1 });
}

function drawTotals(view, overall) {
  const cells = view.columns.map((column) => {
    const mean = overall.means.find((mean) => mean.column === column);
    const text = mean ? `${ratioText(mean.ratio)} ${mean.interval && column !== overall.anchor ? beside(intervalText(...mean.interval)) : ""}` : "";
    return namedCell(column, "", [text], python.with_loss(`wins ${python.wins_of(overall, column)}`, column.losses));
  });
  const title = overall.means.length ? `Geometric mean of ${counted(overall.counted.length, "workload")}` : "Overall";
  byId("table").tFoot.replaceChildren(...(view.allColumns.length > 1 ? [tableRow(title, cells, "")] : []));
}
