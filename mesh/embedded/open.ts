import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { type Environment, openEnvironment } from "../environment.ts";
import type { Mesh } from "../mesh.ts";
import { createBlobs } from "./blobs.ts";
import { createConfigLog } from "./config-log.ts";
import { createBroadcast, type Link, withEcho } from "./link.ts";
import { openRemappedLogs } from "./remapped-logs.ts";
import { createRequests } from "./requests.ts";
import { createState } from "./state.ts";

export interface EmbeddedOptions {
  /** Several processes may have it open at once. */
  readonly folder: string;
  /** This process's name: the sender of its broadcasts. */
  readonly name: string;
  readonly link?: Link;
}

export async function openEmbeddedMesh({ folder, name, link: siblings }: EmbeddedOptions): Promise<Mesh> {
  const environment = await openEnvironment(folder);
  const storeId = await identify(environment);
  const link = withEcho(siblings);
  const logs = await openRemappedLogs(join(folder, "logs"));
  const requests = siblings?.requests ?? createRequests();
  return {
    storeId: async () => storeId,
    config: createConfigLog(environment, link),
    state: createState(environment),
    logs,
    blobs: createBlobs(environment),
    requests,
    broadcast: createBroadcast(link, name),
    async close() {
      requests.close();
      link.close();
      await logs.close();
      await environment.close();
    },
  };
}

async function identify(environment: Environment): Promise<string> {
  const identity = environment.json<string>("identity");
  const create = (): string => {
    // A sibling may have been quicker.
    const id = identity.get("store") ?? randomUUID();
    identity.putSync("store", id);
    return id;
  };
  return environment.read(() => identity.get("store")) ?? environment.write(create);
}
