/** The entry point of a gateway worker. It exits by itself if the first process dies. */
import "../heap.ts";
import { register } from "prom-client";
import { linkToPrimary } from "../../mesh/embedded/ipc-link.ts";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { failureOf, messageOf } from "../../proto/failure.ts";
import { followConfiguration, unlockConfiguration } from "./configuration.ts";
import { openToCallers, startGateway } from "./gateway-tier.ts";
import { Life } from "./life.ts";
import { Member } from "./member.ts";
import type { Seat } from "./options.ts";
import type { WorkerMessage, WorkerPlan } from "./worker-messages.ts";

let current: Life | undefined;

function tell(message: WorkerMessage, sent: () => void = () => {}): void {
  process.send?.(message, undefined, undefined, sent);
}

async function start(life: Life, seat: Seat, plan: WorkerPlan): Promise<string> {
  const { keyFile, otherUrls, store } = plan;
  if (store === undefined) return (await import("./mesh-gateway.ts")).startMeshGateway(life, seat, plan);
  const member = await Member.join(
    life,
    seat,
    await openEmbeddedMesh({ folder: store, name: seat.name, link: linkToPrimary() }),
  );
  const replica = await followConfiguration(member);
  await replica.catchUp();
  await member.outbox.flush();
  const gateway = startGateway(member, unlockConfiguration(member, replica, keyFile));
  gateway.forbidUrls(otherUrls);
  const url = await openToCallers(member, gateway);
  member.ready();
  return url;
}

process.on("message", (message: WorkerMessage) => {
  if (message.kind === "settings")
    current?.adopt(message.settings).catch((error) => current?.log.error(messageOf(error)));
  else if (message.kind === "measure")
    void register.getMetricsAsJSON().then((values) => tell({ kind: "metrics", values }));
  else if (message.kind === "start") {
    Life.run(message.settings, async (life) => {
      current = life;
      tell({ kind: "ready", url: await start(life, message.seat, message.plan) });
    }).catch((error) => tell({ kind: "failed", failure: failureOf(error) }, () => process.exit(1)));
  }
});
// The first process reloads, and passes on what it read.
process.on("SIGHUP", () => {});
tell({ kind: "hello" });
