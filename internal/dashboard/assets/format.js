/** @typedef {(n: number) => string} Format */

export const NONE = "–";
const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

/** @type {Format} */
export const count = (n) => grouped.format(n);

/** @type {Format} */
export const short = (n) => compact.format(n);

/** @type {Format} */
export const decimal = (n) => (n > 0 && n < 100 ? n.toFixed(1) : count(n));

/** @type {Format} */
export const percent = (share) => `${decimal(100 * share)}%`;

/** @type {Format} */
export const duration = (ms) => (ms < 1000 ? `${count(ms)} ms` : `${decimal(ms / 1000)} s`);

/** @type {Format} */
export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${power ? decimal(n / 1024 ** power) : count(n)} ${units[power]}`;
}

/** @type {(n: number, one: string, many?: string) => string} */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/**
 * Joins those facts that apply.
 * @type {(...parts: (string | false)[]) => string}
 */
export const facts = (...parts) => parts.filter(Boolean).join(" · ");
