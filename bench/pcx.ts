/** The built `pcx`, started as an operator starts it. */
import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { dump } from "js-yaml";
import type { Stage } from "./stage.ts";
import type { Upstream } from "./upstream.ts";

export const PCX = [process.execPath, fileURLToPath(new URL("../cli/main.js", import.meta.url))];

/** The token of the caller `bench`. */
export const TOKEN = randomBytes(24).toString("hex");
export const HEADERS = { authorization: `Bearer ${TOKEN}` };
/** Below the upstream's URL. */
export const PATH = "/v1/orders/42?expand=items";

export interface Tier {
  /** Also that of its data folder, on the stage. */
  readonly name: string;
  /** Such as `["up"]` or `["gateway", "--nats", URL]`. */
  readonly args: readonly string[];
  /** The contents of its pcx.yaml. Listeners take any free port. */
  readonly config?: object;
  readonly core?: number | string;
  readonly nodeOptions?: readonly string[];
}

/** Each command announces only its own listeners. */
export interface RunningTier {
  readonly name: string;
  readonly pid: number;
  readonly gateway: string;
  readonly admin: string;
  /** From the start of the process to its announcement. */
  readonly readyMs: number;
  stop(): Promise<void>;
}

/** Returns the file's path. */
export function writeConfig(stage: Stage, name: string, config?: object): string {
  return stage.write(
    `${name}.yaml`,
    dump({ listen: "127.0.0.1:0", admin: "127.0.0.1:0", ...config }, { noRefs: true, skipInvalid: true }),
  );
}

export async function startPcx(stage: Stage, tier: Tier): Promise<RunningTier> {
  const { name, args, config, core, nodeOptions = [] } = tier;
  const file = writeConfig(stage, name, config);
  const pcx = PCX.toSpliced(1, 0, ...nodeOptions);
  const startedAt = performance.now();
  const program = stage.start([...pcx, ...args, "--json", "--name", name, "--data", name, "--config", file], core);
  const announced = await program.announcement<RunningTier>();
  return { ...announced, pid: program.pid, readyMs: performance.now() - startedAt, stop: program.stop };
}

/** A connection with a key to add and mask, rules to match, and an address to guard. */
export function connectionTo({ url, key, ca }: Upstream): object {
  return {
    url,
    auth: { type: "bearer", token: key },
    allow: ["POST /v1/orders", "GET /v1/customers/**", "GET /v1/orders/*"],
    private: ["127.0.0.1/32"],
    tls: ca && { ca },
  };
}

export function configWith(connections: Readonly<Record<string, object>>): object {
  return { connections, callers: { bench: { token: TOKEN, connections: Object.keys(connections) } } };
}
