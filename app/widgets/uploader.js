// Sends a checkpoint's headers first, then its weights in chunks. The protocol is described in store/receiving.py.
// Transfers live on `window`, so they go on through reruns and changes of page.

const FIRST_READ = 65536;
const MAX_HEADER = 100_000_000;
const SAMPLES = 16;
const RETRY_MS = 1000;
const PATIENCE_MS = 15 * 60 * 1000;
const SAMPLED_TENSORS = 50;
const FINGERPRINTED = /\.(safetensors|gguf|json|pt|pth|bin|ckpt)$/i;

// CRC-32, eight bytes a step. Plain http pages have no crypto.subtle.
const TABLE = new Int32Array(8 * 256);
for (let i = 0; i < 256; i++) {
  let value = i;
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  TABLE[i] = value;
}
for (let i = 256; i < TABLE.length; i++) TABLE[i] = (TABLE[i - 256] >>> 8) ^ TABLE[TABLE[i - 256] & 255];

function crc32(buffer) {
  const words = new Int32Array(buffer, 0, (buffer.byteLength >>> 3) * 2);
  let crc = -1;
  for (let i = 0; i < words.length; i += 2) {
    const a = words[i] ^ crc, b = words[i + 1];
    crc = TABLE[1792 + (a & 255)] ^ TABLE[1536 + ((a >>> 8) & 255)] ^ TABLE[1280 + ((a >>> 16) & 255)] ^
      TABLE[1024 + (a >>> 24)] ^ TABLE[768 + (b & 255)] ^ TABLE[512 + ((b >>> 8) & 255)] ^
      TABLE[256 + ((b >>> 16) & 255)] ^ TABLE[b >>> 24];
  }
  for (const byte of new Uint8Array(buffer, words.length * 4)) crc = TABLE[(crc ^ byte) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

async function read(file, start, length) {
  try {
    return await file.slice(start, start + length).arrayBuffer();
  } catch {
    throw new Error(`${file.name} can no longer be read: it was changed or moved. Choose it again.`);
  }
}

async function fingerprint(file) {
  if (!FINGERPRINTED.test(file.name)) return String(file.lastModified);
  const starts = Array.from({ length: SAMPLES }, (_, i) => Math.floor((file.size * i) / SAMPLES));
  const samples = await new Blob(starts.map((start) => file.slice(start, start + 4096))).arrayBuffer();
  return `${file.lastModified}-${crc32(samples)}`;
}

async function head(file) {
  const first = await read(file, 0, FIRST_READ);
  const length = first.byteLength >= 8 ? Number(new DataView(first).getBigUint64(0, true)) : 0;
  return length <= MAX_HEADER && 8 + length > FIRST_READ ? read(file, 0, 8 + length) : first;
}

// Checkpoints of one model share their shortest names, such as fc.weight, and shards of one checkpoint share none.
async function tensorNames(file) {
  try {
    const start = await head(file), length = Number(new DataView(start).getBigUint64(0, true));
    const names = Object.keys(JSON.parse(new TextDecoder().decode(start.slice(8, 8 + length))));
    const shortest = names.filter((name) => name !== "__metadata__").sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
    return shortest.slice(0, SAMPLED_TENSORS);
  } catch {
    return []; // The server says what is wrong with it.
  }
}

function amount(bytes) {
  return bytes >= 1e9 ? `${(bytes / 1e9).toFixed(2)} GB` : `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

// One role's uploads. Headers go at once; weights wait their turn, so a new choice never ends an earlier transfer.
class Uploads {
  constructor(role) {
    Object.assign(this, { role, abort: new AbortController(), reading: Promise.resolve(), withWeights: true });
    Object.assign(this, { waiting: [], remarks: [], faults: [], isSending: false, state: "", text: "", fraction: null });
  }

  show(state, text, fraction = null) {
    Object.assign(this, { state, text, fraction });
    this.render();
  }

  showOutcome(text = "") {
    if (this.isSending) return this.render();
    this.show(this.faults.length ? "failed" : this.waiting.length ? "paused" : "done", text);
  }

  // Tries again for as long as the server may be restarting. A refusal is final.
  async call(method, path, body) {
    const { signal } = this.abort;
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; ) {
      const { url, token } = this.data;
      const options = { method, body, headers: { "x-upload-token": token }, signal };
      const response = await fetch(url + path, options).catch(() => null);
      const answer = await response?.json().catch(() => null);
      signal.throwIfAborted();
      if (answer && response.ok) return answer;
      if (response && !response.ok && response.status < 500) {
        throw new Error(answer?.error ?? `The server, or a proxy before it, answered ${response.status}.`);
      }
      this.show("busy", "Connection lost. Trying again…", this.fraction);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    throw new Error("The server has not answered for 15 minutes. Resume when it is back.");
  }

  take(picked) {
    if (!picked.length) return;
    this.reading = this.reading.then(async () => {
      if (!this.isSending) Object.assign(this, { remarks: [], faults: [] }).show("busy", "Reading headers…");
      const { signal } = this.abort;
      await this.noting(() => this.sendHeaders(picked));
      if (signal.aborted) this.showOutcome("Cancelled.");
      else if (this.withWeights) this.sendWeights();
      else this.showOutcome(this.waiting.length ? `Only the headers of ${names(this.waiting)} were sent.` : "");
    });
  }

  // Whether the work ended well. One checkpoint's fault does not stop the others.
  async noting(work, name = "") {
    try {
      return await work(), true;
    } catch (error) {
      if (error.name !== "AbortError") this.faults.push(name ? `${name}: ${error.message}` : error.message);
      return false;
    }
  }

  async sendHeaders(picked) {
    const offers = [], { signal } = this.abort;
    for (const { path, file } of picked) {
      const tensors = /\.safetensors$/i.test(file.name) ? await tensorNames(file) : [];
      offers.push({ path, size: file.size, fingerprint: await fingerprint(file), tensors });
    }
    const { others, leftOut, chunkBytes, ...last } = await this.call("POST", "", JSON.stringify(offers));
    if (others.length) this.remarks.push(`These are ${others.length + 1} checkpoints, each with its entry in the library.`);
    if (leftOut.length) this.remarks.push(`Left out: ${leftOut.join(", ")}. Choose such a folder alone to upload it.`);
    let opened = null;
    const plans = [last, ...others.reverse()], isWanted = (plan) => this.role === "drafter" && plan.isNamedAsDrafter;
    for (const plan of [...plans.filter(isWanted), ...plans.filter((each) => !isWanted(each))]) {
      signal.throwIfAborted();
      const files = plan.files.map((entry, number) => ({ ...entry, number, file: picked[entry.place].file }));
      const upload = { ...plan, chunkBytes, weights: files.filter((entry) => entry.weights) };
      await this.noting(async () => {
        for (const { number, file } of plan.hasHeaders ? upload.weights : []) await this.sendHead(`/${plan.id}/${number}/head`, file);
        await this.send(upload, files.filter((entry) => !entry.weights), {});
        if (!plan.hasHeaders) await this.sendWhole(upload);
        const { location, remark, damage } = await this.call("POST", `/${plan.id}/register`, this.chosen ?? "");
        if (!opened) window.dflashLensTab.announce(this.role, (opened = this.chosen = location));
        if (damage) throw new Error(`${damage} Only its header was stored.`);
        if (!upload.weights.length || !plan.hasHeaders) this.remarks.push(remark || `${plan.name} is stored.`);
        else if (!this.waiting.some(({ id }) => id === plan.id)) this.waiting.push(upload);
      }, others.length ? plan.name : "");
    }
    if (others.length) window.dflashLensTab.announce(this.role, null);
  }

  // A GGUF does not state the length of its header, so the server asks for more until it has it all.
  async sendHead(path, file) {
    let start = await head(file);
    while ((await this.call("PUT", path, start)).more) start = await read(file, 0, Math.min(MAX_HEADER, 4 * start.byteLength));
  }

  async sendWeights() {
    if (this.isSending) return this.render();
    const { signal } = this.abort, stored = [], failed = [];
    this.isSending = true;
    for (let upload; !signal.aborted && (upload = this.waiting.find((each) => !failed.includes(each))); ) {
      const isStored = await this.noting(() => this.sendWhole(upload));
      (isStored ? stored : failed).push(upload);
      if (isStored) this.waiting = this.waiting.filter((each) => each !== upload);
      if (signal.aborted) await this.noting(() => this.call("POST", `/${upload.id}/cancel`));
      window.dflashLensTab.announce(this.role, null);
    }
    this.isSending = false;
    if (stored.length) this.remarks.push(`${names(stored)} ${stored.length > 1 ? "are" : "is"} stored and verified.`);
    this.showOutcome(signal.aborted ? "Cancelled. The headers are kept." : "");
  }

  async sendWhole(upload) {
    this.show("busy", "Checking for room…");
    const { whole, received } = await this.call("POST", `/${upload.id}/reserve`);
    this.show("busy", "Sending the weights…", 0);
    const { known } = whole ? {} : await this.send(upload, upload.weights, received);
    if (known) this.remarks.push(`${upload.name} was in the library already, and is kept once.`);
  }

  resume() {
    this.faults = [];
    this.sendWeights();
  }

  async send({ id, chunkBytes, name }, entries, received) {
    const { signal } = this.abort, total = entries.reduce((sum, { file }) => sum + file.size, 0);
    const checksums = {};
    let done = 0, sent = 0, sendingMs = 0;
    for (const { number, file, weights } of entries) {
      checksums[number] = [];
      for (let start = 0; start < file.size; start += chunkBytes) {
        const began = performance.now(), path = `/${id}/${number}/${start / chunkBytes}`;
        const chunk = await read(file, start, chunkBytes), checksum = crc32(chunk);
        signal.throwIfAborted();
        const mayBeThere = start + chunk.byteLength <= (received[number] ?? 0);
        const isThere = mayBeThere && (await this.call("GET", path)).checksum === checksum;
        if (!isThere) {
          const arrived = await this.call("PUT", path, file.slice(start, start + chunkBytes));
          if (arrived.checksum !== checksum) throw new Error(`${file.name} was damaged on its way. Resume to send it again.`);
          sent += chunk.byteLength;
          sendingMs += performance.now() - began;
        }
        checksums[number].push(checksum);
        done += chunk.byteLength;
        const doing = isThere ? "checking what had arrived" : `${amount((sent * 1000) / sendingMs)}/s`;
        if (weights) this.show("busy", `${name}: ${amount(done)} of ${amount(total)}, ${doing}`, done / total);
      }
    }
    if (entries.some((entry) => entry.weights)) this.show("busy", "Verifying the stored file…", 1);
    return this.call("POST", `/${id}/finish`, JSON.stringify(checksums));
  }

  cancel() {
    this.abort.abort();
    this.abort = new AbortController();
  }
}

function names(uploads) {
  const more = uploads.length > 4 ? ` and ${uploads.length - 4} more` : "";
  return uploads.slice(0, 4).map(({ name }) => name).join(", ") + more;
}

async function walk(entry) {
  if (entry.isFile) {
    return [{ path: entry.fullPath.slice(1), file: await new Promise((resolve, reject) => entry.file(resolve, reject)) }];
  }
  const reader = entry.createReader(), found = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) found.push(...(await walk(child)));
  }
  return found;
}

function listed(files) {
  return [...files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry?.()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(walk))).flat() : listed(files);
}

export default function ({ data, parentElement }) {
  const slot = ((window.dflashLensUploads ??= {})[data.role] ??= new Uploads(data.role));
  const part = (name) => parentElement.querySelector(`.${name}`);
  if (data.chosen !== slot.data?.chosen) slot.chosen = data.chosen;
  slot.data = data;
  slot.render = () => {
    const { state, text, fraction, remarks, faults, waiting } = slot;
    part("status").textContent = [...faults, ...remarks, text].join(" ").trim();
    part("status").dataset.state = state;
    part("bar").hidden = part("cancel").hidden = state !== "busy";
    if (fraction == null) part("bar").removeAttribute("value");
    else part("bar").value = fraction;
    part("resume").hidden = state === "busy" || !waiting.length;
  };

  for (const kind of ["files", "folder"]) {
    const input = part(`${kind}-input`);
    part(`${kind}-button`).onclick = () => input.click();
    input.onchange = () => {
      slot.take(listed(input.files));
      input.value = "";
    };
  }
  const zone = part("zone");
  zone.ondragover = (event) => (event.preventDefault(), zone.classList.add("over"));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    slot.take(await dropped(event.dataTransfer));
  };
  part("weights").checked = slot.withWeights;
  part("weights").onchange = (event) => (slot.withWeights = event.target.checked);
  part("cancel").onclick = () => slot.cancel();
  part("resume").onclick = () => slot.resume();
  slot.render();
}
