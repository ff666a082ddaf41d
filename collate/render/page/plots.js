"use strict";
// The charts with two axes. Plotly draws them in the browser, since they follow the filters.
// Its legends would squeeze a plot, so ours stand above it.
const MOST_PANELS = 12;

// Plotly reads a few tags in its text.
const inert = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const cssColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function loadPlotly() {
  if (!window.Plotly) document.head.append(element("script", "", byId("plotly").textContent));
}

function clearChart(target) {
  for (const drawn of target.querySelectorAll(".js-plotly-plot")) Plotly.purge(drawn);
  target.replaceChildren();
}

// A trace for each contender. `point` gives a cell's place, or nothing to leave it out.
function traces(view, point, mode = "markers") {
  return view.columns.flatMap((column) => {
    const points = view.lines.flatMap((line) => {
      const cell = line.cells[column.index], found = cell.median_ns && point(cell, line, column);
      return found ? [{ ...found, line }] : [];
    });
    const color = colourOf(column);
    return points.length ? [{
      column, points, mode, x: points.map((p) => p.x), y: points.map((p) => p.y), hoverinfo: "text",
      text: points.map((p) => inert(hoverText(p.line, column))),
      marker: { symbol: shapeOf(column)[0], size: 8, color }, line: { color, width: 1.5 },
    }] : [];
  });
}

const guide = (x, y, dash) => ({ x, y, mode: "lines", hoverinfo: "skip", line: { color: cssColour("--quiet"), width: 1.2, dash } });

function logAxis(title, values, tickText = short, ticks = null) {
  const [least, most] = [Math.min, Math.max].map((pick) => Math.log10(values.reduce((a, b) => pick(a, b))));
  const pad = Math.max(0.08 * (most - least), 0.04), range = [least - pad, most + pad];
  const tickvals = ticks ?? ticksBetween(10 ** range[0], 10 ** range[1], innerWidth < 700 ? 4 : 6);
  return { title: { text: title }, type: "log", range, tickvals, ticktext: tickvals.map((tick) => tickText(tick)) };
}

// `layoutOf` gets all the x and all the y.
function plot(parent, data, layoutOf, ifEmpty) {
  const shown = data.filter((trace) => trace.column);
  if (!shown.length) return parent.append(element("p", "quiet", ifEmpty));
  loadPlotly();
  const target = element("div"), layout = layoutOf(...["x", "y"].map((name) => data.flatMap((trace) => trace[name])));
  parent.append(...(layout.showlegend === false ? [] : [legendOf(shown.map((trace) => trace.column))]), target);
  const axis = { gridcolor: cssColour("--rule"), zeroline: false, automargin: true };
  Plotly.newPlot(target, data.map(({ column, points, ...trace }) => trace), {
    height: 340, margin: { t: 10, r: 10, b: 40, l: 40 }, paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: cssColour("--text"), family: "system-ui, sans-serif" }, showlegend: false, hovermode: "closest", ...layout,
    xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
}

// All are in place before any is drawn, so that each knows its width.
function panels(target, titles) {
  const boxes = titles.map((title) => element("div", "", element("h3", "", title)));
  target.append(element("div", "grid", ...boxes));
  return boxes;
}

function scalingChart(target, view) {
  const byName = new Map(view.lines.map((line) => [line.workload, line]));
  const firstPlace = ({ sizes }) => view.lines.findIndex((line) => sizes.has(line.workload));
  const series = view.series.map(({ sizes, ...rest }) => ({ ...rest, sizes: new Map(sizes.filter(([name]) => byName.has(name))) }))
    .filter(({ sizes }) => sizes.size > 1).sort((a, b) => firstPlace(a) - firstPlace(b));
  if (!series.length) return target.append(element("p", "quiet", "No shape was measured at more than one size."));
  panels(target, series.slice(0, MOST_PANELS).map(({ title }) => title)).forEach((box, place) => {
    const { sizes, unit } = series[place], lines = [...sizes.keys()].map((name) => byName.get(name));
    const work = unit === "FLOP/s" ? "flops" : "moved_bytes";
    const data = traces({ ...view, lines }, (cell, line) => ({ x: sizes.get(line.workload), y: unit ? (cell[work] ?? 0) / cell.median_ns : cell.median_ns }), "lines+markers");
    const ticks = sizes.size <= (innerWidth < 700 ? 5 : 8) ? [...sizes.values()] : null;
    plot(box, data, (x, y) => ({
      xaxis: logAxis("N", x, (tick) => String(Math.round(tick)), ticks),
      yaxis: unit ? logAxis(`G${unit}; higher is faster`, y) : logAxis(inert(view.what), y, durationText),
    }), "There are no times.");
  });
  if (series.length > MOST_PANELS) target.append(element("p", "quiet", "Filter the workloads to see the other shapes."));
}

function dispatchChart(target, view) {
  const data = traces(view, (_, line, column) => {
    const [kernel, sending] = ["kernel_ns", "dispatch_ns"].map((metric) => view.cellOf(metric, line, column));
    return kernel?.timer === "device" && kernel.median_ns && sending?.median_ns && { x: sending.median_ns, y: kernel.median_ns };
  });
  const all = data.flatMap((trace) => [...trace.x, ...trace.y]), ends = [Math.min(...all), Math.max(...all)];
  plot(target, [guide(ends, ends), ...data], (x, y) => ({ xaxis: logAxis("dispatch", x, durationText), yaxis: logAxis("kernel", y, durationText) }), "No contender has a device timer.");
}

function errorsChart(target, view) {
  const data = traces(view, (cell) => cell.error && { x: cell.median_ns, y: cell.error });
  const yaxis = { title: { text: "error" }, type: "log", exponentformat: "power", dtick: 1 };
  plot(target, data, (x) => ({ xaxis: logAxis(inert(view.what), x, durationText), yaxis }), "The rows carry no errors.");
}
