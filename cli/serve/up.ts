import { existsSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createKeyFile } from "../../access/keyring.ts";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { Documents } from "../../proto/documents.ts";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../config/config-file.ts";
import { withPackages } from "../config/packages.ts";
import type { Output } from "../output.ts";
import { GATEWAY_MODULES } from "./built-ins.ts";
import { followConfiguration, unlockConfiguration } from "./configuration.ts";
import { demoWouldHarm, startDemo } from "./demo.ts";
import { openToCallers, startGateway } from "./gateway-tier.ts";
import { startHost } from "./host.ts";
import { findLeftOutboxes, shipLeftOutboxes } from "./left-outboxes.ts";
import { Life } from "./life.ts";
import { localUrl, readIdentity } from "./listening.ts";
import { Member } from "./member.ts";
import { addNode } from "./node.ts";
import { type ServeOptions, seatOf, settingsOf } from "./options.ts";
import { Workers } from "./workers.ts";

/** Every tier in this process, on the embedded mesh. */
export function runUp(options: ServeOptions, output: Output): Promise<void> {
  const file = ConfigFile.find(options.config);
  const manifest = file?.manifest();
  return Life.run(settingsOf(options, file), async (life) => {
    const { data } = options;
    const seat = seatOf(options, "up");
    const store = join(data, "store");
    const workers = new Workers(life, seat, options.workers);
    life.onStop(await lockFolder(data));
    const member = await Member.join(
      life,
      seat,
      await openEmbeddedMesh({ folder: store, name: seat.name, link: workers.link }),
    );
    const replica = await followConfiguration(member);
    await replica.catchUp();
    const documents = new Documents(replica);
    const keyFile = options.key ?? join(data, "key");
    if (!options.key && !existsSync(keyFile) && !documents.get("secrets-key")) createKeyFile(keyFile);
    const configuration = unlockConfiguration(member, replica, keyFile);
    // That has sent a roll call, which must pass before one can wake the node.
    await nextTurn();

    const demo = file || demoWouldHarm(documents) ? undefined : await startDemo(life);
    const { host, metrics, listen } = await startHost(member, configuration, data, () => workers.metrics());
    const declared = manifest ?? demo?.manifest;
    if (declared) await host.apply(await withPackages(declared, file?.files));
    else life.log.warn(`there is no ${DEFAULT_CONFIG_FILE} here, so what is stored in ${data} runs as it is`);
    // What an earlier run left in the outbox is in the log before anyone can ask.
    await member.outbox.flush();
    await shipLeftOutboxes(member, findLeftOutboxes(seat.folder, [seat.folder, ...workers.folders]));

    const gateway = startGateway(member, configuration);
    await gateway.serveHosts(GATEWAY_MODULES);
    const admin = await listen();
    const otherUrls = metrics ? [admin, metrics] : [admin];
    gateway.forbidUrls(otherUrls);
    const url =
      workers.count > 0 ? await workers.start({ keyFile, store, otherUrls }) : await openToCallers(member, gateway);
    gateway.forbidUrls([...otherUrls, url]);

    const files = file?.files ?? new Set([DEFAULT_CONFIG_FILE]);
    life.reloadOnChange(files, async () => {
      const changed = new ConfigFile(options.config);
      try {
        const settings = settingsOf(options, changed);
        for (const pair of Object.values(settings.tls)) readIdentity(pair);
        const changes = await host.apply(await withPackages(changed.manifest(), changed.files));
        await life.adopt(settings);
        life.log.info({ changes: changes.length }, "applied the changed file");
      } finally {
        for (const read of changed.files) files.add(read);
      }
    });
    // A pcx that only proxies never pays for the sandbox: the node starts when a host first looks for one.
    const startNode = addNode(member, options, file);
    const wakeNode = (): void => void startNode().catch(() => {});
    life.onStop(member.mesh.broadcast.subscribe("roll-call", wakeNode));
    if (documents.list("module").length > 0) wakeNode();
    member.ready();
    // First of all, since the host's open calls still need the gateway and the node.
    life.onStop(() => host.close());
    const commands = demo?.commands(localUrl(url));
    const origin = life.settings.adminUrl ?? localUrl(admin);
    // Whoever reads the link is the owner, so it goes to a terminal and never to a pipe, a file or a journal.
    const entrance =
      process.stdout.isTTY && !output.json
        ? `${(await host.ownerLink(origin)).url}  (signs you in once; \`pcx console\` makes another)`
        : `${origin}/console/  (\`pcx console\` prints a link that signs you in)`;
    await output.one(
      { name: seat.name, gateway: url, admin, metrics, demo: commands },
      banner(url, admin, entrance, commands),
    );
  });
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
