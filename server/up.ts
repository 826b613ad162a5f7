import { existsSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createKeyFile } from "../access/keyring.ts";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../config-file/config-file.ts";
import { withPackages } from "../config-file/packages.ts";
import { openEmbeddedMesh } from "../mesh/embedded/open.ts";
import { lockFolder } from "../mesh/folder-lock.ts";
import type { Mesh } from "../mesh/mesh.ts";
import { Documents } from "../proto/config/documents.ts";
import { followConfiguration, unlockConfiguration } from "./configuration.ts";
import { demoWouldHarm, startDemo } from "./demo.ts";
import { refuseExposedFiles } from "./exposed-files.ts";
import { includeSoleWorker } from "./gateway/sole-worker.ts";
import { Workers } from "./gateway/workers.ts";
import { startHost } from "./host.ts";
import { Instance } from "./instance.ts";
import { Lifecycle } from "./lifecycle.ts";
import { localUrl, readIdentity } from "./listening.ts";
import { addNode } from "./node.ts";
import { instanceIdOf, type ReadyOutput, type ServeOptions, settingsOf } from "./options.ts";
import { findOrphanedOutboxes, shipOrphanedOutboxes } from "./orphaned-outboxes.ts";
import { upStoreOf, warnOfMeshData } from "./stores.ts";

/** Every tier, on the embedded mesh. The gateway runs in worker processes, so that no host work holds up a request. */
export function runUp(options: ServeOptions, output: ReadyOutput): Promise<void> {
  const file = ConfigFile.find(options.config);
  const manifest = file?.manifest();
  return Lifecycle.run(settingsOf(options, file), async (lifecycle) => {
    const { data, workers: count = 1 } = options;
    const instanceId = instanceIdOf(options, "up");
    const store = upStoreOf(data);
    lifecycle.onStop(await lockFolder(data));
    warnOfMeshData(data, lifecycle.log);
    const workers = new Workers(lifecycle, instanceId, count);
    const mesh = await openEmbeddedMesh({ folder: store, name: instanceId.name, link: workers.link });
    const instance = await Instance.join(lifecycle, instanceId, confirmedBy(workers, mesh));
    const replica = await followConfiguration(instance);
    await replica.catchUp();
    const documents = new Documents(replica);
    const keyFile = options.key ?? join(data, "key");
    if (!options.key && !existsSync(keyFile) && !documents.get("secrets-key")) createKeyFile(keyFile);
    const configuration = unlockConfiguration(instance, replica, keyFile);
    // That has sent a presence probe. Let it be delivered first, or it would wake the node.
    await nextTurn();

    const demo = file || demoWouldHarm(documents) ? undefined : await startDemo(lifecycle);
    const { host, metrics, listen } = await startHost(instance, configuration, { options, file }, () =>
      workers.metrics(),
    );
    const warn = (warning: string): void => lifecycle.log.warn(warning);
    const declared = manifest ?? demo?.manifest;
    const whole = declared && (await withPackages(declared, file?.files, warn));
    refuseExposedFiles(data, file?.files ?? []);
    if (whole) await host.apply(whole);
    else lifecycle.log.warn(`there is no ${DEFAULT_CONFIG_FILE} here, so what is stored in ${data} runs as it is`);
    // No older process shares this store. Only now, so that one still can if the key or the file was refused.
    await mesh.raiseFormat();
    // What an earlier run left in the outbox is in the log before anyone can ask.
    await instance.outbox.flush();
    await shipOrphanedOutboxes(
      instance,
      findOrphanedOutboxes(instanceId.folder, [instanceId.folder, ...workers.folders]),
    );

    const reportsToPrimary = count === 1;
    await workers.start({ keyFile, store, reportsToPrimary });
    // The host's last spans leave through the gateway.
    lifecycle.onStop(() => instance.tracer.flush());
    const admin = await listen();
    if (reportsToPrimary) includeSoleWorker(instance, workers);
    const url = await workers.listen({ hostUrls: metrics ? [admin, metrics] : [admin] });

    const files = file?.files ?? new Set([DEFAULT_CONFIG_FILE]);
    lifecycle.reloadOnChange(files, async () => {
      const changed = new ConfigFile(options.config);
      try {
        const settings = settingsOf(options, changed);
        for (const pair of Object.values(settings.tls)) readIdentity(pair);
        const whole = await withPackages(changed.manifest(), changed.files, warn);
        refuseExposedFiles(data, changed.files);
        const changes = await host.apply(whole);
        await lifecycle.adopt(settings);
        lifecycle.log.info({ changes: changes.length }, "applied the changed file");
      } finally {
        for (const read of changed.files) files.add(read);
      }
    });
    // A pcx that only proxies never pays for the sandbox: the node starts when a host first looks for one.
    const startNode = addNode(instance, options, file);
    const wakeNode = (): void => void startNode().catch(() => {});
    lifecycle.onStop(instance.mesh.broadcast.subscribe("roll-call", wakeNode));
    if (documents.list("module").length > 0) wakeNode();
    instance.ready();
    // First of all, since the host's open calls still need the gateway and the node.
    lifecycle.onStop(() => host.close());
    const commands = demo?.commands(localUrl(url));
    const origin = lifecycle.settings.adminUrl ?? localUrl(admin);
    // Whoever reads the link is the owner, so it goes to a terminal and never to a pipe, a file or a journal.
    const entrance =
      process.stdout.isTTY && !output.json
        ? `${(await host.ownerLink(origin)).url}  (signs you in once; \`pcx console\` makes another)`
        : `${origin}/console/  (\`pcx console\` prints a link that signs you in)`;
    await output.one(
      { name: instanceId.name, gateway: url, admin, metrics, demo: commands },
      banner(url, admin, entrance, commands),
    );
  });
}

/** A change is acknowledged only once the gateway has it, so the very next request meets it. */
function confirmedBy(workers: Workers, mesh: Mesh): Mesh {
  const append: Mesh["config"]["append"] = async (draft, head) => {
    const commit = await mesh.config.append(draft, head);
    await workers.catchUp();
    return commit;
  };
  return { ...mesh, config: { ...mesh.config, append } };
}

function banner(
  gateway: string,
  admin: string,
  entrance: string,
  demo: { proxied: string; refused: string } | undefined,
): string[] {
  const lines = ["pcx is up.", `  gateway  ${gateway}`, `  admin    ${admin}`, `  console  ${entrance}`];
  if (!demo) return lines;
  return [
    ...lines,
    "",
    `There is no ${DEFAULT_CONFIG_FILE} here, so this is a demo; \`pcx init\` writes one.`,
    "",
    "A call that is proxied, with the key added:",
    `  ${demo.proxied}`,
    "",
    "A call that is refused, because its name leads inside:",
    `  ${demo.refused}`,
    "",
  ];
}
