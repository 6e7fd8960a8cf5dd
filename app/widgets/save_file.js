// Hands the browser a file that the server made for this very click.

export default function ({ data }) {
  const saved = (window.dflashLensSaved ??= new Set());
  if (saved.has(data.id)) return;
  saved.add(data.id);
  const href = URL.createObjectURL(new Blob([data.text], { type: data.mime }));
  Object.assign(document.createElement("a"), { href, download: data.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
