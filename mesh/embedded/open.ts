import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { PcxError } from "../../proto/failure.ts";
import { type Environment, openEnvironment } from "../environment.ts";
import { FORMAT_VERSION } from "../format.ts";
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
  /** To read a store that has moved, which nothing may run on. */
  readonly evenIfRetired?: boolean;
}

interface Retirement {
  /** The id of the store that took this one's place. */
  readonly into: string;
  readonly at: number;
}

export interface EmbeddedMesh extends Mesh {
  /** As of when it was opened. */
  readonly retirement: Retirement | undefined;
  /** From now on the store refuses to open. */
  retire(retirement: Retirement): Promise<void>;
}

export async function openEmbeddedMesh(options: EmbeddedOptions): Promise<EmbeddedMesh> {
  const { folder, name, link: siblings, evenIfRetired } = options;
  const environment = await openEnvironment(folder);
  const identity = environment.json<Retirement>("identity");
  const retirement = environment.read(() => identity.get("retired"));
  if (retirement && !evenIfRetired) {
    await environment.close();
    throw retired(folder, retirement);
  }
  const storeId = await identify(environment);
  const link = withEcho(siblings);
  const logs = await openRemappedLogs(join(folder, "logs"));
  const requests = siblings?.requests ?? createRequests();
  return {
    storeId: async () => storeId,
    label: async () => ({ id: storeId, format: environment.read(environment.format) }),
    async raiseFormat() {
      // Only if need be, so that pcx still starts on a full disk.
      if (environment.read(environment.format) < FORMAT_VERSION)
        await environment.write(() => environment.raiseFormat(FORMAT_VERSION));
    },
    retirement,
    retire: (value) =>
      environment.write(() => {
        environment.raiseFormat(FORMAT_VERSION);
        identity.putSync("retired", value);
      }),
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

function retired(folder: string, { at }: Retirement): PcxError {
  return new PcxError(
    "conflict",
    `the store in ${folder} was retired at ${new Date(at).toISOString()}, when \`pcx move\` took its data to a mesh, ` +
      "and running both would repeat calls; use the mesh (if the move was cut short, run it again), or another --data",
  );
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
