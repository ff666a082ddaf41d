"use strict";
// Who wins one workload among the contenders that are shown. winner.py has judged every pair of
// them, and a winner is one that won each of its duels there.
const UNLIKE = ["definitions differ", "math tiers differ", "timers differ"];

function contestAmong(line, columns) {
  if (columns.length === line.cells.length) return line;
  const duel = (a, b) => line.duels[Math.max(a, b)][Math.min(a, b)];
  const none = (no_winner, close = []) => ({ ...line, winner: null, no_winner, close });
  const timeOf = (index) => line.cells[index].ratio ?? line.cells[index].median_ns;
  const timed = columns.map((column) => column.index).filter(timeOf).sort((a, b) => timeOf(a) - timeOf(b));
  if (timed.length < 2) return none("no contest");
  const unlike = UNLIKE.find((reason) => timed.some((a) => timed.some((b) => duel(a, b) === reason)));
  if (unlike) return none(unlike);
  const sound = timed.filter((index) => line.cells[index].may_win), field = sound.length > 1 ? sound : timed;
  const best = field.find((index) => duel(field[0], index) === index) ?? field[0];
  const close = field.filter((index) => index !== best && duel(best, index) !== best);
  if (!close.length) return { ...line, winner: best, no_winner: null, close };
  const reason = close.map((index) => duel(best, index)).find((outcome) => outcome !== "tie") ?? "tie";
  if (reason === "crashed") return none(reason);
  return none(typeof reason === "string" ? reason : "unclear", [best, ...close]);
}
