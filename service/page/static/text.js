// Number formatting and name normalization.

export const formatCount = (count, singular, plural) => `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

export const formatNumber = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

/** Format `fraction` as a whole percentage. Only exactly 0 gives 0%, and only exactly 1 gives 100%. */
export const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.005 ? "<1%" : fraction >= 0.995 && fraction < 1 ? ">99%" : `${Math.round(100 * fraction)}%`;

/** Return `name` in lower case, without diacritics, and with one space for each run of whitespace and underscores. */
export const normalizeName = (name) => name.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_]+/g, " ").trim();
