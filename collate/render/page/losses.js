"use strict";
// Speed against loss, a panel for each workload. It follows chart/losses.py.
const LEAST_TOP = 1e-5, TOP_WITHOUT_FIGURES = 0.01, UNKNOWN_AT = 1.25;

function lossesChart(target, view) {
  const lossy = view.lines.filter((line) => view.columns.some((column) => line.cells[column.index].loss !== null));
  if (!lossy.length) return target.append(element("p", "quiet", "None of the results shown has a loss."));
  panels(target, lossy.slice(0, MOST_PANELS).map((line) => line.workload)).forEach((box, place) => lossPanel(box, view, lossy[place]));
  if (lossy.length > MOST_PANELS) target.append(element("p", "quiet", "Filter the workloads to see the others."));
}

function lossPanel(box, view, line) {
  const cells = view.columns.map((column) => line.cells[column.index]);
  const hasRatios = line.cells[view.baseline].median_ns && cells.filter((cell) => cell.median_ns).length > 1;
  const { unknownY, shapes, yaxis } = lossAxis(cells.map((cell) => cell.loss));
  const columns = view.columns.map((column) => titled(column, [line]));
  const data = traces({ columns, lines: [line] }, (cell) => {
    const [low, x, high] = hasRatios ? [cell.low, cell.ratio, cell.high] : [cell.p10_ns, cell.median_ns, cell.p90_ns];
    return x && { x, low, high, y: cell.loss === Infinity ? unknownY : cell.loss ?? 0 };
  });
  const ends = data.flatMap(({ points: [point] }) => fitsChart(point) ? [point.low, point.high] : [point.x]);
  plot(box, data.map((trace) => ({ ...trace, marker: { ...trace.marker, size: 11 } })), () => {
    const baseline = inert(shortened(view.allColumns[view.baseline].name));
    const xaxis = hasRatios ? logAxis(`${inert(view.what)} over that of ${baseline}`, ends, (tick) => `${short(tick)}×`) : logAxis(inert(view.what), ends, durationText);
    const [left, right] = xaxis.range.map((power) => 10 ** power), annotations = [];
    for (const { column, points: [{ low, high, y }] } of data.filter(({ points }) => points[0].low)) {
      const color = colourOf(column), arrow = (x, text, xanchor) => ({ xref: "paper", x, y, text, xanchor, showarrow: false, borderpad: 0, font: { color } });
      shapes.push({ type: "line", layer: "between", x0: Math.max(low, left), x1: Math.min(high, right), y0: y, y1: y, line: { color, width: 2 } });
      if (low < left) annotations.push(arrow(0, "◀", "left"));
      if (high > right) annotations.push(arrow(1, "▶", "right"));
    }
    if (hasRatios) shapes.push({ type: "line", layer: "below", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { color: cssColour("--quiet"), width: 1 } });
    return { xaxis, yaxis, shapes, annotations, height: 300 };
  }, "There are no times.");
}

// Unknown losses go above the others, apart from the scale.
function lossAxis(losses) {
  const known = losses.filter((loss) => loss && loss < Infinity), most = known.length ? Math.max(...known, LEAST_TOP) : TOP_WITHOUT_FIGURES;
  const step = roundStep(most / 4), steps = Math.ceil(most / step), unknownY = UNKNOWN_AT * steps * step;
  const tickvals = Array.from({ length: known.length ? steps + 1 : 1 }, (_, count) => count * step);
  const ticktext = tickvals.map((tick) => tick ? `${short(100 * tick)}%` : "none"), shapes = [];
  let top = steps * step;
  if (losses.includes(Infinity)) {
    const y = (top + unknownY) / 2;
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: cssColour("--quiet"), width: 1, dash: "dot" } });
    tickvals.push(top = unknownY);
    ticktext.push("unknown");
  }
  return { unknownY, shapes, yaxis: { title: { text: "loss" }, range: [-0.08 * top, 1.08 * top], tickvals, ticktext } };
}
