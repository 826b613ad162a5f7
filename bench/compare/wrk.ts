import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { PcxError } from "../../proto/failure.ts";
import type { Stage } from "../stage.ts";
import { findProgram } from "./machine.ts";
import type { Driver } from "./rounds.ts";

const REPORT_AS_JSON = `
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"microseconds":%d,"requests":%d,"failed":%d,"p50":%d,"p99":%d}',
    summary.duration, summary.requests, errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end`;

/** GETs from wrk, which is light enough to keep a proxy written in C busy. */
export function wrkDriver(stage: Stage): Driver {
  const wrk = findProgram("wrk");
  if (!wrk) throw new PcxError("unavailable", "wrk is not in .tools/ or on the PATH; install it");
  const script = stage.write("report.lua", REPORT_AS_JSON);
  return async ({ url, headers, connections, seconds }) => {
    const fields = Object.entries(headers).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
    const args = ["-t1", `-c${connections}`, `-d${seconds}s`, "--timeout", "10s", "-s", script, ...fields, url];
    const { stdout } = await promisify(execFile)(wrk, args);
    const { microseconds, requests, failed, p50, p99 } = JSON.parse(stdout.slice(stdout.lastIndexOf("{")));
    const failures: Record<string, number> = failed > 0 ? { error: failed } : {};
    return {
      seconds: microseconds / 1e6,
      succeeded: requests,
      failures,
      latencyMs: { p50: p50 / 1000, p99: p99 / 1000 },
    };
  };
}
