import { join } from "node:path";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../config-file/config-file.ts";
import type { NodeAgent } from "../node-agent/agent.ts";
import { whenDescriptorsAreFree } from "../platform/descriptors.ts";
import { messageOf } from "../proto/failure.ts";
import { parseDuration } from "../proto/units.ts";
import { followNodeFirewall } from "./firewall.ts";
import { Member } from "./fleet-process.ts";
import { Life } from "./lifecycle.ts";
import { followSettings, type ReadyOutput, type ServeOptions, seatOf, settingsOf } from "./options.ts";

const MAX_REPORTED_MODULES = 200;

/** What no file grant may cover: the data folder, the key, the file, and the other files that it names. */
function protectedPathsOf(
  { data, key, config = DEFAULT_CONFIG_FILE }: ServeOptions,
  life: Life,
  file: ConfigFile | undefined,
): string[] {
  const { tls, nats, denyFile } = life.settings;
  const named = [key, tls.gateway?.key, tls.admin?.key, nats.creds, nats.tls?.key, denyFile];
  return [data, config, ...named.flatMap((path) => path ?? []), ...(file?.files ?? [])];
}

/**
 * Adds a node agent to this process, which the fleet sees as starting. The function returned starts it, once, and
 * resolves when the sandbox has been tried and it takes calls.
 */
export function addNode(member: Member, options: ServeOptions, file: ConfigFile | undefined): () => Promise<void> {
  const { name, mesh, outbox, life } = member;
  let agent: NodeAgent | undefined;
  let failure: string | undefined;
  member.add({
    get tier() {
      return failure === undefined ? ("node" as const) : undefined;
    },
    load: () => ({ open: agent?.status().load ?? 0, finished: agent?.status().finished ?? 0 }),
    warnings() {
      const { sandbox, modules = [] } = agent?.status() ?? {};
      const failing = modules
        .filter(({ health }) => health === "failing")
        .map((module) => `module ${module.name} is failing: ${module.lastError}`);
      return [failure ?? [], sandbox?.problem ? `no working sandbox: ${sandbox.problem}` : [], failing].flat();
    },
    details() {
      const status = agent?.status();
      if (!status) return {};
      const { holds, mechanism, boundedBy } = status.sandbox;
      const modules = status.modules.slice(0, MAX_REPORTED_MODULES).map(({ lastError: _, ...module }) => module);
      return { node: { sandbox: { holds, mechanism, boundedBy }, runtimes: status.runtimes, modules } };
    },
  });

  async function start(): Promise<void> {
    try {
      await whenDescriptorsAreFree();
      const { startNodeAgent } = await import("../node-agent/agent.ts");
      const protectedPaths = protectedPathsOf(options, life, file);
      agent = await startNodeAgent({
        name,
        mesh,
        outbox,
        folder: join(member.folder, "node"),
        log: life.log,
        protectedPaths,
      });
    } catch (error) {
      failure = `the node agent did not start: ${messageOf(error)}`;
      life.log.error(failure);
      throw error;
    } finally {
      member.announce();
    }
  }
  let starting: Promise<void> | undefined;
  life.onStop(async () => {
    starting ??= Promise.resolve();
    await starting.catch(() => {});
    await agent?.drain(parseDuration(life.settings.drain));
  });
  return () => (starting ??= start());
}

export function runNode(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Life.run(settingsOf(options, file), async (life) => {
    const { openNats, natsUser } = await import("./nats.ts");
    // Its NATS identity lets a node speak under one name only.
    const seat = seatOf({ ...options, name: options.name ?? natsUser(life.settings.nats) }, "node");
    const mesh = await openNats(life.settings.nats, "node", seat.name, life.log);
    const member = await Member.join(life, seat, mesh);
    await life.waitFor("NATS", mesh.reached());
    await addNode(member, options, file)();
    followNodeFirewall(member);
    followSettings(life, options, file);
    member.ready();
    await output.one({ name: seat.name }, `The node ${seat.name} is ready.`);
  });
}
