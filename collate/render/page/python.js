// What the Python that javascript.py translates may call.
const bool = (value) => Array.isArray(value) ? value.length > 0 : Boolean(value);
const And = (...operands) => operands.reduce((value, next) => bool(value) ? next() : value, true);
const Or = (...operands) => operands.reduce((value, next) => bool(value) ? value : next(), false);
const any = (items) => items.some(bool), all = (items) => items.every(bool);
const len = (items) => items.length, range = (count) => [...Array(count).keys()];
const sorted = (items, key) => [...items].sort((a, b) => key(a) - key(b));
const dataclass = (fields) => (...values) => Object.fromEntries(fields.map((name, index) => [name, values[index]]));
const { abs, max } = Math, str = {}; // an enum takes `__str__` from `str`
const math = { exp: Math.exp, floor: Math.floor, log10: Math.log10, pow: Math.pow, hypot: Math.hypot, inf: Infinity, fsum: (values) => values.reduce((a, b) => a + b, 0) };
const METHODS = {
  append: (items, item) => items.push(item), join: (separator, items) => items.join(separator),
  get: (object, key, otherwise) => object[key] ?? otherwise, items: Object.entries, values: Object.values,
};
const ratio_text = ratioText, interval_text = intervalText, percent_text = (share) => `${short(100 * share)}%`;
