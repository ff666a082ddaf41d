"use strict";
// The charts with two axes, by Plotly. Its legends would squeeze a plot, so ours stand above it.
const MOST_SCALING_CHARTS = 12, MOST_NAMED_POINTS = 16;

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
const label = (x, y, text, more) => ({ x: Math.log10(x), y: Math.log10(y), text: inert(text), showarrow: false, yanchor: "bottom", font: { size: 11 }, ...more });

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
  parent.append(legendOf(shown.map((trace) => trace.column)), target);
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

function roofline(box, view) {
  const data = traces(view, (cell, line) => view.metric !== "dispatch_ns" && line.on_device &&
    cell.flops && cell.moved_bytes && { x: cell.flops / cell.moved_bytes, y: cell.flops / cell.median_ns });
  const points = data.flatMap((trace) => trace.points), xs = points.map((point) => point.x), annotations = [];
  const roofs = new Map(view.columns.filter((column) => column.ceilings).map(({ ceilings }) => [JSON.stringify(ceilings), ceilings]));
  const told = [...roofs.values()].map((roof, order) => {
    const ridge = roof.flops_per_s / roof.bytes_per_s, x = [Math.min(...xs, ridge) / 2, ridge, Math.max(...xs, ridge) * 2];
    const y = x.map((at) => Math.min(at, ridge) * roof.bytes_per_s / 1e9);
    const [compute, memory] = [`${threeFigures(roof.flops_per_s / 1e9)} GFLOP/s`, `${threeFigures(roof.bytes_per_s / 1e9)} GB/s`];
    data.push(guide(x, y, roof.lower_bound ? "dash" : "solid"));
    const side = { bgcolor: cssColour("--page"), yanchor: order % 2 ? "top" : "bottom" };
    annotations.push(label(x[2], y[2], compute, { xanchor: "right", ...side }), label(x[0], y[0], memory, { xanchor: "left", ...side, yanchor: order % 2 ? "bottom" : "top" }));
    return `${roof.lower_bound ? "Dashed, a lower bound" : "Ceiling"}: ${compute} of compute and ${memory} of memory, measured by ${roof.measured_by}.`;
  });
  const highest = new Map(points.sort((a, b) => a.y - b.y).map((point) => [point.line.kind, point]));
  if (highest.size <= MOST_NAMED_POINTS) annotations.push(...nameLabels([...highest.values()], points));
  plot(box, data, (x, y) => ({ xaxis: logAxis("flops per byte", x), yaxis: logAxis("GFLOP/s", y), annotations }), "There are no rates for this metric.");
  if (points.length) box.append(element("p", "quiet", told.join(" ") || "No ceiling was measured. Run with --ceilings to draw one."));
}

// Each kind's name, unless it would cover another's.
function nameLabels(named, points) {
  const span = (name) => Math.log10(Math.max(...points.map((p) => p[name])) / Math.min(...points.map((p) => p[name]))) + 0.6;
  const [wide, high] = [span("x") * (innerWidth < 700 ? 0.25 : 0.1), span("y") * 0.05], kept = [];
  for (const point of named.sort((a, b) => b.y - a.y)) {
    if (!kept.some((other) => Math.abs(Math.log10(other.x / point.x)) < wide && Math.abs(Math.log10(other.y / point.y)) < high)) kept.push(point);
  }
  const middle = Math.sqrt(Math.max(...points.map((p) => p.x)) * Math.min(...points.map((p) => p.x)));
  const inward = (x) => x > middle ? { xanchor: "right", xshift: -5 } : { xanchor: "left", xshift: 5 };
  return kept.map(({ x, y, line }) => label(x, y, line.kind.slice(0, 20), { ...inward(x), yanchor: "middle", font: { size: 10, color: cssColour("--quiet") } }));
}

function rooflinesChart(target, view) {
  const devices = [...new Set(view.columns.map((column) => column.device))];
  panels(target, devices).forEach((box, place) => roofline(box, { ...view, columns: view.columns.filter((column) => column.device === devices[place]) }));
}

function scalingChart(target, view) {
  const byName = new Map(view.lines.map((line) => [line.workload, line]));
  const series = view.series.map(({ sizes, ...rest }) => ({ ...rest, sizes: new Map(sizes.filter(([name]) => byName.has(name))) }))
    .filter(({ sizes }) => sizes.size > 1);
  if (!series.length) return target.append(element("p", "quiet", "No shape was measured at more than one size."));
  panels(target, series.slice(0, MOST_SCALING_CHARTS).map(({ title }) => title)).forEach((box, place) => {
    const { sizes, unit } = series[place], lines = [...sizes.keys()].map((name) => byName.get(name));
    const work = unit === "FLOP/s" ? "flops" : "moved_bytes";
    const data = traces({ ...view, lines }, (cell, line) => ({ x: sizes.get(line.workload), y: unit ? (cell[work] ?? 0) / cell.median_ns : cell.median_ns }), "lines+markers");
    const ticks = sizes.size <= (innerWidth < 700 ? 5 : 8) ? [...sizes.values()] : null;
    plot(box, data, (x, y) => ({
      xaxis: logAxis("N", x, (tick) => String(Math.round(tick)), ticks),
      yaxis: unit ? logAxis(`G${unit}; higher is faster`, y) : logAxis(inert(view.what), y, durationText),
    }), "There are no times.");
  });
  if (series.length > MOST_SCALING_CHARTS) target.append(element("p", "quiet", "Filter the workloads to see the other shapes."));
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
