"use strict";
// Each contender has a shape as well as a colour, so that no chart needs colour.
const SHAPES = [
  ["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["diamond", "◆"], ["x", "✖"], ["star", "✦"],
  ["circle-open", "○"], ["square-open", "□"], ["triangle-up-open", "△"], ["diamond-open", "◇"],
  ["triangle-down", "▼"], ["cross", "✚"],
];
const COLOURS = ["#2f7fd1", "#e07b00", "#0f9d6f", "#c85fa0", "#8a6ee0", "#d1453b", "#8a8f1f"];
const MOST_SCALING_CHARTS = 12;

// Plotly reads a few tags in its text.
const inert = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const cssColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const logAxis = (title, more) => ({ title: { text: title }, type: "log", exponentformat: "power", ...more });
const DECADES = ["ns", "µs", "ms", "s"].flatMap((unit) => [1, 10, 100].map((count) => `${count} ${unit}`));
const timeAxis = (title) => logAxis(title, { tickvals: DECADES.map((_, power) => 10 ** (power - 9)), ticktext: DECADES });

function element(tag, text, className) {
  const made = document.createElement(tag);
  if (text) made.textContent = text;
  if (className) made.className = className;
  return made;
}

function clear(target) {
  for (const plot of [target, ...target.querySelectorAll(".js-plotly-plot")]) Plotly.purge(plot);
  target.replaceChildren();
}

// A trace for each contender. `point` gives a cell's place, or nothing to leave it out.
function traces(view, point, mode = "markers") {
  return view.columns.flatMap((column, order) => {
    const points = view.lines.flatMap((line, row) => {
      const cell = line.cells[column.index];
      const found = cell.median_ns && point(cell, line, column, row + (order + 0.5) / view.columns.length * 0.7 - 0.35);
      return found ? [{ ...found, text: inert(`${column.label}, ${line.workload}: ${cell.shown.time} ${cell.shown.ratio} ${cell.shown.interval}`) }] : [];
    });
    if (mode !== "markers") points.sort((a, b) => a.x - b.x);
    const color = COLOURS[column.index % COLOURS.length];
    const of = (read) => points.map(read);
    return points.length ? [{
      name: inert(column.label), mode, x: of((p) => p.x), y: of((p) => p.y), text: of((p) => p.text), hoverinfo: "text",
      marker: { symbol: SHAPES[column.index % SHAPES.length][0], size: 8, color }, line: { color, width: 1.5 },
      error_x: points.some((p) => p.low) ? {
        type: "data", symmetric: false, color, thickness: 1.2, width: 0,
        array: of((p) => (p.high ?? p.x) - p.x), arrayminus: of((p) => p.x - (p.low ?? p.x)),
      } : undefined,
    }] : [];
  });
}

function guide(x, y, dash) {
  return { x, y, mode: "lines", hoverinfo: "skip", showlegend: false, line: { color: cssColour("--quiet"), width: 1.2, dash } };
}

function plot(target, data, layout, ifEmpty) {
  clear(target);
  if (!data.some((trace) => trace.name)) return target.append(element("p", ifEmpty, "quiet"));
  for (const name of ["x", "y"]) { // a time axis must reach two decades to have two labels
    if (layout[`${name}axis`].ticktext !== DECADES) continue;
    const powers = data.flatMap((trace) => trace[name]).map(Math.log10);
    layout[`${name}axis`].range = [Math.floor(Math.min(...powers)) - 0.05, Math.ceil(Math.max(...powers)) + 0.05];
  }
  const axis = { gridcolor: cssColour("--rule"), zeroline: false, automargin: true };
  Plotly.newPlot(target, data, {
    height: 340, margin: { t: 10, r: 10, b: 40, l: 50 }, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: cssColour("--text"), family: "system-ui, sans-serif" }, showlegend: true, hovermode: "closest", ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
}

function panel(parent, title) {
  const box = element("div"), chart = element("div", "", "chart");
  box.append(element("h3", title), chart);
  parent.append(box);
  return chart;
}

function byWorkload(target, view, point, title, ifEmpty) {
  const count = view.lines.length;
  plot(target, [guide([1, 1], [-0.5, count - 0.5]), ...traces(view, point)], {
    height: 90 + count * Math.min(40, 16 + 5 * view.columns.length),
    xaxis: logAxis(title, { side: "top", exponentformat: "none", minorloglabels: "complete", ticksuffix: "×" }),
    yaxis: {
      tickvals: view.lines.map((_, row) => row), ticktext: view.lines.map((line) => inert(line.workload)),
      range: [count - 0.5, -0.5], fixedrange: true,
    },
  }, ifEmpty);
}

function rooflines(target, view) {
  clear(target);
  const nameOf = (column) => column.device;
  for (const device of new Set(view.columns.map(nameOf))) {
    const columns = view.columns.filter((column) => nameOf(column) === device);
    const data = traces({ ...view, columns }, (cell, line) => view.metric !== "dispatch_ns" && line.on_device &&
      cell.flops && cell.moved_bytes && { x: cell.flops / cell.moved_bytes, y: cell.flops / cell.median_ns });
    const xs = data.flatMap((trace) => trace.x);
    const measured = columns.filter((column) => column.ceilings);
    for (const { ceilings } of measured) {
      const ridge = ceilings.flops_per_s / ceilings.bytes_per_s;
      const x = [Math.min(...xs, ridge) / 2, ridge, Math.max(...xs, ridge) * 2];
      data.push(guide(x, x.map((at) => Math.min(at, ridge) * ceilings.bytes_per_s / 1e9), ceilings.lower_bound ? "dash" : "solid"));
    }
    const title = measured.length ? device : `${device} (no ceiling; measure it with --ceilings)`;
    plot(panel(target, title), data, { xaxis: logAxis("flops a byte", { dtick: 1 }), yaxis: logAxis("GFLOP/s", { dtick: 1 }) }, "No rates for this metric.");
  }
}

function scaling(target, view) {
  clear(target);
  const families = [...new Set(view.lines.map((line) => line.family))]
    .map((family) => [family, view.lines.filter((line) => line.family === family)])
    .filter(([, lines]) => lines.length > 1);
  for (const [family, lines] of families.slice(0, MOST_SCALING_CHARTS)) {
    const data = traces({ ...view, lines }, (cell) => ({ x: cell.flops || cell.moved_bytes, y: cell.median_ns / 1e9 }), "lines+markers");
    const byFlops = lines.some((line) => line.cells.some((cell) => cell.flops));
    plot(panel(target, family), data, { xaxis: logAxis(byFlops ? "flops" : "bytes"), yaxis: timeAxis("time") }, "No times.");
  }
  if (!families.length) target.append(element("p", "No kind was measured at more than one size.", "quiet"));
  if (families.length > MOST_SCALING_CHARTS) target.append(element("p", "Filter the workloads to see the other kinds.", "quiet"));
}

function dispatch(target, view) {
  const data = traces(view, (_, line, column) => {
    const [kernel, sending] = ["kernel_ns", "dispatch_ns"].map((metric) => view.cellOf(metric, line, column));
    return kernel?.timer === "device" && sending?.median_ns && { x: sending.median_ns / 1e9, y: kernel.median_ns / 1e9 };
  });
  const all = data.flatMap((trace) => [...trace.x, ...trace.y]), ends = [Math.min(...all), Math.max(...all)];
  plot(target, [guide(ends, ends), ...data], { xaxis: timeAxis("dispatch"), yaxis: timeAxis("kernel") }, "No contender has a device timer.");
}

function drawCharts(view) {
  const byId = (id) => document.getElementById(id);
  byWorkload(byId("ratios"), view, (cell, _, column, y) => !column.baseline && cell.ratio && { x: cell.ratio, y, low: cell.low, high: cell.high }, "time over the baseline's", "There are no ratios.");
  rooflines(byId("rooflines"), view);
  scaling(byId("scaling"), view);
  dispatch(byId("dispatch"), view);
  plot(byId("errors"), traces(view, (cell) => cell.error && { x: cell.median_ns / 1e9, y: cell.error }), { xaxis: timeAxis("time"), yaxis: logAxis("error", { dtick: 1 }) }, "The rows carry no errors.");
  byWorkload(byId("spread"), view, (cell, _, __, y) => ({ x: 1, y, low: cell.p10_ns / cell.median_ns, high: cell.p90_ns / cell.median_ns }), "sample over median", "There are no samples.");
}
