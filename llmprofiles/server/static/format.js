// Numbers, tokens and limits in words.

export const grouped = new Intl.NumberFormat("en").format;

export const count = (n, noun) => `${grouped(n)} ${noun}${n === 1 ? "" : "s"}`;

export const sentence = (text) => `${text.replace(/\.$/, "")}.`;

/** Rounding never turns a chance into 0%, or a doubt into 100%. */
export function percent(share) {
  if (share <= 0) return "0%";
  if (share < 0.001) return "<0.1%";
  if (share >= 0.995 && share < 1 - 1e-6) return ">99%";
  return `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

const MARKS = { " ": "·", "\n": "↵", "\t": "⇥" };

/** A token's text with its invisible characters made visible. */
export function tokenText(text) {
  if (!text) return "(end)";
  const escaped = (char) => `\\u{${char.codePointAt(0).toString(16)}}`;
  return text.replace(/[\p{C}\p{Z}]/gu, (char) => MARKS[char] ?? escaped(char));
}

export function brief(value, most = 80) {
  if (value === null || value === "") return "unset";
  const text = JSON.stringify(value);
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

export function limitText(limit) {
  if (!limit) return "";
  const rules = [
    limit.locked && "locked",
    "min" in limit && `at least ${limit.min}`,
    "max" in limit && `at most ${limit.max}`,
    limit.allowed && `one of ${brief(limit.allowed)}`,
  ];
  return `${rules.filter(Boolean).join(", ")} (${limit.sources.join(", ")})`;
}
