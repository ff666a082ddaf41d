"use strict";
// Charts of ratios, a row for each name. They are plain HTML, so that names wrap, the axis stays in
// sight, and the first screen need not wait for Plotly.
const MOST_UNBOXED_ROWS = 25; // a longer chart scrolls in a box, so that the next one is near

// The widest bars would squeeze all the others, so they end at the chart's edge, in an arrow.
const fitsChart = (mark) => mark.low && mark.high < WIDEST_SHOWN * mark.low;

// A row has a `label`, perhaps a `text`, and `marks` with a `column`, `value`, `low`, `high` and `title`.
function rowChart(rows, columns, tickText = (tick) => `${short(tick)}×`, line = 1) {
  const ends = rows.flatMap((row) => row.marks.flatMap((mark) => fitsChart(mark) ? [mark.low, mark.high] : [mark.value]));
  if (line) ends.push(line);
  const [least, most] = [Math.min, Math.max].map((pick) => Math.log(ends.reduce((a, b) => pick(a, b))));
  const pad = Math.max(0.07 * (most - least), 0.01);
  const percent = (value) => 100 * (Math.log(value) - least + pad) / (most - least + 2 * pad);
  const placed = (made, value) => {
    made.style.left = `${percent(value)}%`;
    return made;
  };
  const ticks = ticksBetween(Math.exp(least - pad / 2), Math.exp(most + pad / 2), innerWidth < 700 ? 4 : 7);
  const axis = element("div", "track", ...ticks.map((tick) => placed(element("span", "tick", tickText(tick)), tick)));
  const head = element("div", "row axis", element("div", "label"), axis);
  const chart = element("div", "rows", head, ...rows.map((row) => {
    const track = element("div", "track", ...row.marks.map((mark) => {
      const lane = element("div", "lane", placed(glyph(mark.column), mark.value));
      lane.title = mark.title ?? "";
      if (mark.low) {
        const [left, right] = [Math.max(percent(mark.low), 0), Math.min(percent(mark.high), 100)];
        const bar = element("span", `bar${left ? "" : " past-left"}${right < 100 ? "" : " past-right"}`);
        Object.assign(bar.style, { left: `${left}%`, width: `${right - left}%`, color: colourOf(mark.column) });
        lane.append(bar);
      }
      return lane;
    }));
    return element("div", "row", element("div", "label", row.label), element("div", "value", row.text ?? ""), track);
  }));
  if (columns) { // a legend stays in sight with the axis, unless it would hide the rows
    const legend = legendOf(columns);
    (legend.textContent.length < innerWidth / 5 ? head : chart).prepend(legend);
  }
  const rule = (value, colour) => `linear-gradient(var(${colour}) 0 0) ${percent(value)}% / 1px 100% no-repeat`;
  const rules = [...(line ? [rule(line, "--quiet")] : []), ...ticks.map((tick) => rule(tick, "--rule"))];
  chart.style.setProperty("--rules", rules.join(", "));
  return chart;
}

function overallChart(view, overall) {
  if (!overall.means.length) return timesChart(view);
  const rows = overall.means.map(({ column, ratio, interval }) => {
    const [low, high] = column !== overall.anchor && interval || [];
    return { label: column.title, text: `${ratioText(ratio)} ${low ? beside(intervalText(low, high)) : ""}`, marks: [{ column, value: ratio, low, high }] };
  });
  const mean = overall.counted.length > 1 ? `, as a geometric mean of ${overall.counted.length} workloads` : "";
  const caption = `The ${view.what} over that of ${view.allColumns[view.anchor].name}${mean}. Left is faster.`;
  return [rowChart(rows), element("p", "quiet", caption)];
}

// Where there is no overall ratio, the first screen shows the first times.
function timesChart(view) {
  const lines = view.lines.filter((line) => view.columns.some((column) => line.cells[column.index].median_ns)).slice(0, 6);
  const mark = (cell) => ({ value: cell.median_ns, low: cell.p10_ns, high: cell.p90_ns });
  const caption = `The ${view.what}, from the 10th to the 90th percentile${lines.length < view.lines.length ? "; the table has every workload" : ""}.`;
  return lines.length ? [byWorkload({ ...view, lines }, view.columns, mark, durationText, null), element("p", "quiet", caption)] : [];
}

function durationText(ns) {
  const [unit, scale] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => ns >= 0.9995 * size) ?? ["ns", 1];
  return `${short(ns / scale)} ${unit}`;
}

function byWorkload(view, columns, markOf, ...axis) {
  const rows = view.lines.map((line) => ({
    label: line.workload,
    marks: columns.flatMap((column) => {
      const cell = line.cells[column.index], mark = cell.median_ns && markOf(cell);
      return mark ? [{ ...mark, column, title: hoverText(line, column) }] : [];
    }),
  })).filter((row) => row.marks.length);
  if (!rows.length) return element("p", "quiet", "There is nothing to draw.");
  const box = element("div", `by-workload${rows.length > MOST_UNBOXED_ROWS ? " scroll" : ""}`, rowChart(rows, columns, ...axis));
  Object.assign(box, { tabIndex: 0, role: "img", ariaLabel: "A chart of figures that are also in the table" });
  return box;
}

function hoverText(line, column) {
  const { time, ratio = "", interval = "" } = line.cells[column.index].shown;
  return `${column.name}, ${line.workload}: ${python.with_loss(time, [line.cells[column.index].loss])} ${ratio} ${interval}`;
}

const ratiosChart = (target, view) => target.append(byWorkload(view, view.columns.filter((column) => column.index !== view.baseline),
  (cell) => cell.ratio && { value: cell.ratio, low: cell.low, high: cell.high }));
const spreadChart = (target, view) => target.append(byWorkload(view, view.columns,
  (cell) => ({ value: 1, low: cell.p10_ns / cell.median_ns, high: cell.p90_ns / cell.median_ns })));
