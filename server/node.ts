import { join } from "node:path";
import { ConfigFile } from "../config-file/config-file.ts";
import type { NodeAgent } from "../node-agent/agent.ts";
import { lazy } from "../platform/descriptors.ts";
import { messageOf } from "../proto/failure.ts";
import { followNodeFirewall } from "./firewall.ts";
import { Instance } from "./instance.ts";
import { Lifecycle } from "./lifecycle.ts";
import {
  followSettings,
  instanceIdOf,
  protectedPathsOf,
  type ReadyOutput,
  type ServeOptions,
  settingsOf,
} from "./options.ts";

const loadAgent = lazy(() => import("../node-agent/agent.ts"));

const MAX_REPORTED_MODULES = 200;

/**
 * Adds a node agent to this process, which the fleet sees as starting. The function returned starts it, once, and
 * resolves when the sandbox has been tried and it takes calls.
 */
export function addNode(instance: Instance, options: ServeOptions, file: ConfigFile | undefined): () => Promise<void> {
  const { name, mesh, outbox, lifecycle } = instance;
  let agent: NodeAgent | undefined;
  let failure: string | undefined;
  instance.add({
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
      const { startNodeAgent } = await loadAgent();
      const protectedPaths = protectedPathsOf(options, lifecycle, file);
      agent = await startNodeAgent({
        name,
        mesh,
        outbox,
        folder: join(instance.folder, "node"),
        log: lifecycle.log,
        protectedPaths,
      });
    } catch (error) {
      failure = `the node agent did not start: ${messageOf(error)}`;
      lifecycle.log.error(failure);
      throw error;
    } finally {
      instance.announce();
    }
  }
  let starting: Promise<void> | undefined;
  lifecycle.onStop(async () => {
    starting ??= Promise.resolve();
    await starting.catch(() => {});
    await agent?.drain(lifecycle.settings.drain);
  });
  return () => (starting ??= start());
}

export function runNode(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  return Lifecycle.run(settingsOf(options, file), async (lifecycle) => {
    const { openNats, natsUser } = await import("./nats.ts");
    // Its NATS identity lets a node speak under one name only.
    const instanceId = instanceIdOf({ ...options, name: options.name ?? natsUser(lifecycle.settings.nats) }, "node");
    const mesh = await openNats(lifecycle.settings.nats, "node", instanceId.name, lifecycle.log);
    const instance = await Instance.join(lifecycle, instanceId, mesh);
    await lifecycle.waitFor("NATS", mesh.reached());
    await addNode(instance, options, file)();
    followNodeFirewall(instance);
    followSettings(lifecycle, options, file);
    instance.ready();
    await output.one({ name: instanceId.name }, `The node ${instanceId.name} is ready.`);
  });
}
