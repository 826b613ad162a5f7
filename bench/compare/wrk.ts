import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { PcxError } from "../../proto/failure.ts";
import type { Stage } from "../stage.ts";
import { findProgram } from "./machine.ts";
import { getRequest } from "./open-load.ts";
import type { Driver } from "./rounds.ts";

const REPORT_AS_JSON = `
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"microseconds":%d,"requests":%d,"failed":%d,"p50":%d,"p99":%d}',
    summary.duration, summary.requests, errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end`;

/** Reads a file of requests, and sends them in turn. */
const TAKE_TURNS = `
local requests, last = {}, 0
function init(args)
  for one in io.open(args[1]):read("*a"):gmatch(".-\\r\\n\\r\\n") do table.insert(requests, one) end
end
function request()
  last = last % #requests + 1
  return requests[last]
end`;

/** GETs from wrk, which is light enough to keep a proxy written in C busy. */
export function wrkDriver(stage: Stage): Driver {
  const wrk = findProgram("wrk");
  if (!wrk) throw new PcxError("unavailable", "wrk is not in .tools/ or on the PATH; install it");
  const repeating = stage.write("repeat.lua", REPORT_AS_JSON);
  const varying = stage.write("vary.lua", REPORT_AS_JSON + TAKE_TURNS);
  return async ({ url, headers, variants, connections, seconds }) => {
    const fields = Object.entries(headers).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
    const turns = variants?.map((variant) =>
      getRequest({ url: new URL(variant.path ?? url, url).href, headers: { ...headers, ...variant.headers } }),
    );
    const what = turns
      ? ["-s", varying, url, stage.write("requests.txt", turns.join(""))]
      : ["-s", repeating, ...fields, url];
    const args = ["-t1", `-c${connections}`, `-d${seconds}s`, "--timeout", "10s", ...what];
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
