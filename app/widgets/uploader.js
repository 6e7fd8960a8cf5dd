// Sends a checkpoint's headers first, then its weights in chunks. The protocol is described in store/uploads.py.
// Transfers live on `window`, so they go on through reruns and changes of page.

const FIRST_READ = 65536;
const MAX_HEADER = 100_000_000;
const SAMPLES = 16;
const RETRY_MS = 1000;
const PATIENCE_MS = 15 * 60 * 1000;
const FINGERPRINTED = /\.(safetensors|json)$/i;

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

function amount(bytes) {
  return bytes >= 1e9 ? `${(bytes / 1e9).toFixed(2)} GB` : `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

class Transfer {
  constructor(slot, picked) {
    Object.assign(this, { slot, picked, abort: new AbortController(), state: "busy", text: "", fraction: null });
  }

  show(state, text, fraction = null) {
    Object.assign(this, { state, text, fraction });
    this.slot.render();
  }

  // Tries again for as long as the server may be restarting. A refusal is final.
  async call(method, path, body) {
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; ) {
      const { url, token } = this.slot.data;
      const options = { method, body, headers: { "x-upload-token": token }, signal: this.abort.signal };
      const response = await fetch(url + path, options).catch(() => null);
      const answer = await response?.json().catch(() => null);
      this.abort.signal.throwIfAborted();
      if (answer && response.ok) return answer;
      if (response && !response.ok && response.status < 500) {
        throw new Error(answer?.error ?? `The server, or a proxy before it, answered ${response.status}.`);
      }
      this.show("busy", "Connection lost. Trying again…", this.fraction);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    throw new Error("The server has not answered for 15 minutes. Resume when it is back.");
  }

  async attempt(work) {
    try {
      await work();
    } catch (error) {
      if (!this.abort.signal.aborted) this.show(this.location ? "paused" : "failed", error.message);
    }
  }

  async start(withWeights) {
    this.show("busy", "Reading headers…");
    const offers = [];
    for (const { path, file } of this.picked) offers.push({ path, size: file.size, fingerprint: await fingerprint(file) });
    this.plan = await this.call("POST", "", JSON.stringify(offers));
    const files = this.plan.files.map((entry, number) => ({ ...entry, number, file: this.picked[entry.place].file }));
    this.weights = files.filter((entry) => entry.weights);
    for (const { number, file } of this.weights) await this.call("PUT", `/${this.plan.id}/${number}/head`, await head(file));
    await this.send(files.filter((entry) => !entry.weights), {});
    this.location = (await this.call("POST", `/${this.plan.id}/register`)).location;
    this.slot.announce(this.location);
    if (!this.weights.length) this.show("done", `${this.plan.name} is stored.`);
    else if (withWeights) await this.sendWeights();
    else this.show("paused", `Only the headers of ${this.plan.name} were sent.`);
  }

  async sendWeights() {
    this.show("busy", "Checking for room…");
    const { whole, received } = await this.call("POST", `/${this.plan.id}/reserve`);
    this.show("busy", "Sending the weights…", 0);
    if (!whole) await this.send(this.weights, received);
    this.show("done", `${this.plan.name} is stored and verified.`);
    this.slot.announce(null);
  }

  async send(entries, received) {
    const { id, chunkBytes } = this.plan;
    const total = entries.reduce((sum, { file }) => sum + file.size, 0);
    const checksums = {};
    let done = 0, sent = 0, sendingMs = 0;
    for (const { number, file, weights } of entries) {
      checksums[number] = [];
      for (let start = 0; start < file.size; start += chunkBytes) {
        const began = performance.now(), path = `/${id}/${number}/${start / chunkBytes}`;
        const chunk = await read(file, start, chunkBytes), checksum = crc32(chunk);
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
        if (weights) this.show("busy", `${amount(done)} of ${amount(total)}, ${doing}`, done / total);
      }
    }
    if (entries.some((entry) => entry.weights)) this.show("busy", "Verifying the stored file…", 1);
    await this.call("POST", `/${id}/finish`, JSON.stringify(checksums));
  }

  async cancel() {
    this.abort.abort();
    const { plan, weights, location } = this;
    const stopped = (this.slot.transfer = Object.assign(new Transfer(this.slot, this.picked), { plan, weights, location }));
    if (this.plan) await stopped.attempt(() => stopped.call("POST", `/${this.plan.id}/cancel`));
    stopped.show(this.location ? "paused" : "failed", this.location ? "Cancelled. The headers are kept." : "Cancelled.");
  }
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

export default function ({ data, parentElement, setTriggerValue }) {
  const slot = ((window.dflashLensUploads ??= {})[data.role] ??= { withWeights: true });
  const part = (name) => parentElement.querySelector(`.${name}`);
  slot.data = data;
  slot.announce = (location) => setTriggerValue("changed", { location });
  slot.render = () => {
    const { state, text, fraction, weights } = slot.transfer ?? {};
    part("status").textContent = text ?? "";
    part("status").dataset.state = state ?? "";
    part("bar").hidden = state !== "busy";
    if (fraction == null) part("bar").removeAttribute("value");
    else part("bar").value = fraction;
    part("cancel").hidden = state !== "busy";
    part("resume").hidden = state !== "paused" || !weights?.length;
  };

  const take = (picked) => {
    if (!picked.length) return;
    slot.transfer?.abort.abort();
    const transfer = (slot.transfer = new Transfer(slot, picked));
    transfer.attempt(() => transfer.start(slot.withWeights));
  };
  for (const kind of ["files", "folder"]) {
    const input = part(`${kind}-input`);
    part(`${kind}-button`).onclick = () => input.click();
    input.onchange = () => {
      take(listed(input.files));
      input.value = "";
    };
  }
  const zone = part("zone");
  zone.ondragover = (event) => (event.preventDefault(), zone.classList.add("over"));
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    take(await dropped(event.dataTransfer));
  };
  part("weights").checked = slot.withWeights;
  part("weights").onchange = (event) => (slot.withWeights = event.target.checked);
  part("cancel").onclick = () => slot.transfer.cancel();
  part("resume").onclick = () => slot.transfer.attempt(() => slot.transfer.sendWeights());
  slot.render();
}
