// Text as rnnlm normalises it, and its bytes.

// What Python counts as whitespace. JavaScript's \s is a little different.
export const SPACE = "\\p{White_Space}\\x1c-\\x1f";
// Scripts written without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
export const UNSPACED =
  "\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff\\u3001-\\u30ff\\u3400-\\u9fff\\uf900-\\ufaff" +
  "\\uff01-\\uff9f\\u{20000}-\\u{3ffff}";
export const WORD = new RegExp(`[^${SPACE}]+`, "gu");
export const LAST_SPACES = new RegExp(`(?<![${SPACE}])[${SPACE}]+$`, "u");

/** A prompt is only the start of a text, so it keeps its last spaces. @param {string} text */
export function normalisedPrompt(text) {
  text = text.replace(/\r\n?/g, "\n").replaceAll("\ufeff", "");
  const lines = text
    .replace(/[\xa0\u2007\u202f]/g, " ")
    .normalize("NFC")
    .split("\n");
  const last = lines.pop();
  return [...lines.map((line) => line.replace(LAST_SPACES, "")), last].join("\n");
}

/** For comparing letters, whatever their case. @param {string} text */
export const folded = (text) =>
  text.normalize("NFD").toLowerCase().toUpperCase().replaceAll("I\u0307", "I").replaceAll("’", "'");

/** The texts that each end in one <eos>. @param {string} text @param {string} mode */
export function sequencesOf(text, mode) {
  text = normalisedPrompt(text).replace(LAST_SPACES, "");
  if (mode === "stream") return text.split("\n");
  text = text.replace(/^\n+/, "");
  return mode === "document" ? [text] : text.split(mode === "line" ? /\n+/ : /\n\n+/);
}

/**
 * UTF-8 in a string, with one character for each byte. A token may be a part of a character.
 * @typedef {string} Bytes
 */
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const NOT_ASCII = /[^\0-\x7f]/;

/** @param {Uint8Array} utf8 */
export const decodeUtf8 = (utf8) => decoder.decode(utf8);
/** @param {Bytes} bytes */
export const asArray = (bytes) => Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
/** @param {Bytes} bytes */
export const asText = (bytes) => (NOT_ASCII.test(bytes) ? decodeUtf8(asArray(bytes)) : bytes);

/** @param {string} text @returns {Bytes} */
export function asBytes(text) {
  if (!NOT_ASCII.test(text)) return text;
  return Array.from(encoder.encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** @param {string} text @param {string} prefix */
export const withoutPrefix = (text, prefix) =>
  text.slice(text.startsWith(prefix) ? prefix.length : 0);
