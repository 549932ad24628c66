// Reads the numbers and dates that a click on a page takes.

/** The one number in a text such as `¥1,200` or `1.250,00 €`, if it has just one. Three digits after its last mark are thousands. */
function printedNumber(text) {
  const [only, other] = text.normalize("NFKC").match(/\d(?:[\d.,']*\d)?/g) ?? [];
  if (!only || other || /[万億千]/.test(text)) return [];
  const [, whole, decimals] = only.match(/^(0|.*?)[.,](\d{1,2}|\d{4,}|(?<=^0.)\d{3})$/) ?? [only, only];
  const sign = /^\D*[-−▲△(]\D*\d/.test(text) ? "-" : "";
  return [sign + whole.replace(/\D/g, "").replace(/^0+(?=\d)/, "") + (decimals && Number(decimals) ? `.${decimals}` : "")];
}

/** The date in a text, if its digits can be read in one way only. */
function printedDate(text) {
  const plain = text.normalize("NFKC");
  const [a, b, c] = (plain.match(/(\d{1,4})\D(\d\d?)\D(\d{1,4})/) ?? []).slice(1).map(Number);
  const orders = /令和/.test(plain) ? [[2018 + a, b, c]] : a > 999 ? [[a, b, c]] : c > 999 ? [[c, b, a], [c, a, b]] : [];
  const dates = new Set(orders.filter(([, month]) => month <= 12).map((parts) => parts.map((it) => String(it).padStart(2, "0")).join("-")));
  return dates.size === 1 ? [...dates] : [];
}

