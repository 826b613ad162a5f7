/** Where a Node process spends its CPU time, by Linux's `perf`, which also sees the kernel and OpenSSL. */
import { execFile, spawn } from "node:child_process";
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { PcxError } from "../../proto/failure.ts";
import type { Stage } from "../stage.ts";
import { findProgram } from "./machine.ts";

/** With these, Node writes a file that names its compiled functions. */
export const PERF_OPTIONS = ["--perf-basic-prof", "--interpreted-frames-native-stack"];
const SAMPLES_A_SECOND = 999;
const UNKNOWN = "Other";

/** Tried in this order on each frame. What matches none, such as V8's built-ins, is counted with its caller. */
const PARTS: Readonly<Record<string, RegExp>> = {
  Kernel: /\[kernel/,
  "Garbage collection": /Scaveng|MarkCompact|Marking|Sweeper|Heap::\w*Collect/,
  Compiling: /internal::(compiler|maglev|baseline)::/,
  TLS: /node::crypto::(TLSWrap|NodeBIO)|\b(SSL|ssl3?|tls\d*|EVP|BIO|ERR|CRYPTO|OPENSSL|ossl)_|aes|gcm|libssl|libcrypto/,
  "llhttp, on both sides": /wasm-function|wasm-to-js|js-to-wasm/,
  undici: /node_modules\/undici\//,
  "pcx: log and metrics": / (mesh|gateway\/telemetry)\/|lmdb|mdb_|prom-client/,
  "pcx: masking": / gateway\/masking\//,
  "pcx: token and rules": / (access|gateway\/policy)\/|authenticate\.ts|authorize\.ts/,
  "pcx: listener": / gateway\/listener\//,
  "pcx: headers and the rest": /\.ts\b/,
  "Node's sockets, streams and event loop": /node:(net|internal\/(stream|timers|process))|StreamBase|StreamWrap|\buv_/,
};

const sourcesByChunk = new Map<string, string[]>();

/** Names the source file in place of a line of the bundle, which marks where each file begins. */
function withSource(frame: string): string {
  return frame.replace(/file:\S+\/bundle\/[^:]+:(\d+)/, (place, line) => {
    const chunk = place.slice(0, place.lastIndexOf(":"));
    const sources = sourcesByChunk.get(chunk) ?? sourceOfEachLine(readFileSync(new URL(chunk), "utf8"));
    sourcesByChunk.set(chunk, sources);
    return sources[line - 1] ?? place;
  });
}

function sourceOfEachLine(code: string): string[] {
  let source = "";
  return code.split("\n").map((line) => (source = /^\/\/ (\S+)$/.exec(line)?.[1] ?? source));
}

/** `frames` begin with the innermost. */
function partOf(frames: readonly string[]): string {
  for (const frame of frames) {
    for (const [part, pattern] of Object.entries(PARTS)) if (pattern.test(frame)) return part;
  }
  return UNKNOWN;
}

/** Counts samples by part, for a process that was started with `PERF_OPTIONS` and is not needed afterwards. */
export async function sampleParts(stage: Stage, pid: number, seconds: number): Promise<Map<string, number>> {
  try {
    const perf = findProgram("perf");
    if (!perf) throw new PcxError("unavailable", "perf is not on the PATH; install linux-perf");
    const file = join(stage.folder, "perf.data");
    const sampling = ["-e", "cpu-clock", "-F", `${SAMPLES_A_SECOND}`, "-g", "--no-buildid-cache"];
    await promisify(execFile)(perf, ["record", ...sampling, "-o", file, "-p", `${pid}`, "--", "sleep", `${seconds}`]);

    const script = ["script", "-i", file, "-F", "ip,sym,dso", "--no-inline"];
    const samples = new Map<string, number>();
    const frames: string[] = [];
    for await (const line of createInterface(spawn(perf, script, { stdio: ["ignore", "pipe", "inherit"] }).stdout)) {
      if (line.trim()) frames.push(withSource(line));
      else if (frames.length > 0) {
        const part = partOf(frames.splice(0));
        samples.set(part, (samples.get(part) ?? 0) + 1);
      }
    }
    return samples;
  } finally {
    rmSync(`/tmp/perf-${pid}.map`, { force: true });
  }
}
