"use strict";
// A roofline for each contender, on the same axes, so that each point has room for its name.
const MOST_NAMED_POINTS = 30, LONGEST_POINT_NAME = 26;
const ROOF_HEIGHT = 400, ROOF_MARGIN = { t: 10, r: 10, b: 45, l: 60 }, NAME_HEIGHT = 15; // in pixels

function rooflinesChart(target, view) {
  const all = traces(view, (cell, line) => view.metric !== "dispatch_ns" && line.on_device &&
    cell.flops && cell.moved_bytes && { x: cell.flops / cell.moved_bytes, y: cell.flops / cell.median_ns });
  if (!all.length) return target.append(element("p", "quiet", "There are no rates for this metric."));
  const shown = all.slice(0, MOST_PANELS), ridges = shown.map(({ column }) => column.ceilings).filter(Boolean).map(ridgeOf);
  const xs = [...shown.flatMap((trace) => trace.x), ...ridges], ends = [Math.min(...xs) / 2, Math.max(...xs) * 2];
  const ys = shown.flatMap(({ y, column }) => [...y, ...column.ceilings ? ends.map((x) => roofAt(column.ceilings, x)) : []]);
  const axesOf = () => ({ xaxis: { ...logAxis("flops per byte", ends), automargin: false }, yaxis: { ...logAxis("GFLOP/s", ys), automargin: false } });
  panels(target, shown.map(({ column }) => `${column.title}, on ${column.device}`)).forEach((box, place) => roofline(box, shown[place], ends, axesOf()));
  if (all.length > shown.length) target.append(element("p", "quiet", "Hide some contenders to see the others."));
}

const ridgeOf = (roof) => roof.flops_per_s / roof.bytes_per_s;
const roofAt = (roof, x) => Math.min(x, ridgeOf(roof)) * roof.bytes_per_s / 1e9;

function roofline(box, trace, [left, right], axes) {
  const roof = trace.column.ceilings, data = [trace], texts = [];
  const named = trace.points.length > MOST_NAMED_POINTS ? [] : trace.points.map(({ x, y, line }) => ({ x, y, name: shortened(line.workload) }));
  if (roof) {
    const x = [left, ridgeOf(roof), right];
    const [compute, memory] = [`${threeFigures(roof.flops_per_s / 1e9)} GFLOP/s`, `${threeFigures(roof.bytes_per_s / 1e9)} GB/s`];
    data.push(guide(x, x.map((at) => roofAt(roof, at)), roof.lower_bound ? "dash" : "solid"));
    named.unshift({ x: right, y: roofAt(roof, right), name: compute }, { x: left, y: roofAt(roof, left), name: memory });
    texts.push(`${roof.lower_bound ? "Dashed, a lower bound" : "Ceiling"}: ${compute} of compute and ${memory} of memory, measured by ${roof.measured_by}.`);
  } else texts.push("No ceiling was measured. Run with --ceilings to draw one.");
  if (trace.points.length > MOST_NAMED_POINTS) texts.push(`Point at a mark for its name, or filter to ${MOST_NAMED_POINTS} workloads to name them all.`);
  const size = [box.clientWidth - ROOF_MARGIN.l - ROOF_MARGIN.r, ROOF_HEIGHT - ROOF_MARGIN.t - ROOF_MARGIN.b];
  plot(box, data, () => ({ ...axes, height: ROOF_HEIGHT, margin: ROOF_MARGIN, showlegend: false, annotations: nameLabels(named, axes, size) }));
  box.append(element("p", "quiet", texts.join(" ")));
}

// Names often differ only at their ends.
const shortened = (name) => name.length > LONGEST_POINT_NAME ? `${name.slice(0, LONGEST_POINT_NAME / 2 - 1)}…${name.slice(-LONGEST_POINT_NAME / 2)}` : name;

// Each name takes the nearest free place, with a line to its point. Plotly would let them overlap.
function nameLabels(points, axes, [width, height]) {
  const share = (value, { range: [low, high] }) => (Math.log10(value) - low) / (high - low);
  const pen = Object.assign(element("canvas").getContext("2d"), { font: "10px system-ui, sans-serif" });
  const marks = points.map(({ x, y }) => ({ x: width * share(x, axes.xaxis), y: height * (1 - share(y, axes.yaxis)), width: 8, height: 8 }));
  const overlap = (a, b) => Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2;
  const taken = [...marks];
  return points.map(({ x, y, name }, place) => {
    const mark = marks[place], wide = pen.measureText(name).width + 6, spots = [];
    for (let middle = NAME_HEIGHT / 2; middle < height; middle += NAME_HEIGHT / 3) {
      for (let centre = wide / 2; centre < Math.max(width - wide / 2, wide); centre += 8) {
        const distance = Math.hypot(Math.abs(centre - mark.x) - wide / 2 - 8, middle - mark.y);
        spots.push({ x: centre, y: middle, width: wide, height: NAME_HEIGHT, distance });
      }
    }
    spots.sort((a, b) => a.distance - b.distance);
    const spot = spots.find((one) => !taken.some((other) => overlap(one, other))) ?? spots[0], side = spot.x > mark.x ? 1 : -1;
    taken.push(spot);
    return {
      x: Math.log10(x), y: Math.log10(y), text: inert(name), font: { size: 10 }, borderpad: 0, bgcolor: cssColour("--page"), xanchor: side > 0 ? "left" : "right",
      ax: spot.x - side * wide / 2 - mark.x, ay: spot.y - mark.y, arrowhead: 0, arrowwidth: 0.6, arrowcolor: cssColour("--quiet"), standoff: 4,
    };
  });
}
