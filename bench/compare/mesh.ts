import { join } from "node:path";
import { createKeyFile } from "../../access/keyring.ts";
import { type RunningTier, startPcx } from "../pcx.ts";
import type { Stage } from "../stage.ts";
import { freePort, isListening } from "./machine.ts";

export interface RunningMesh {
  readonly host: RunningTier;
  startGateway(name: string, core?: number): Promise<RunningTier>;
  startNode(name: string, core: number): Promise<RunningTier>;
}

/** One NATS server, and one host that has applied this configuration. */
export async function startMesh(
  stage: Stage,
  natsServer: string,
  config: object,
  hostCore?: number,
): Promise<RunningMesh> {
  const port = await freePort();
  const nats = stage.start([natsServer, "--addr", "127.0.0.1", "--port", `${port}`, "--jetstream", "-sd", "nats"]);
  await nats.until(() => isListening(port));
  const key = join(stage.folder, "fleet.key");
  createKeyFile(key);
  const onNats = ["--nats", `nats://127.0.0.1:${port}`];
  const flags = [...onNats, "--key", key];
  return {
    host: await startPcx(stage, { name: "host", args: ["host", ...flags], config, core: hostCore }),
    startGateway: (name, core) => startPcx(stage, { name, args: ["gateway", ...flags], core }),
    startNode: (name, core) => startPcx(stage, { name, args: ["node", ...onNats], core }),
  };
}
