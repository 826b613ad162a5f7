/** The NATS server of `pcx mesh`, whose store is in the data folder. */
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { newToken } from "../../access/tokens.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { localNatsStoreOf } from "../../server/stores.ts";
import { type SuperviseDeps, supervise } from "./supervise.ts";

export interface LocalNats {
  readonly pid: number | undefined;
  readonly url: string;
  readonly urlWithToken: string;
}

export async function startLocalNats(program: string, data: string, supervisor: SuperviseDeps): Promise<LocalNats> {
  // Without it, any user of this machine could change the configuration.
  const token = newToken();
  const file = join(data, "nats.conf");
  const settings = {
    host: "127.0.0.1",
    port: -1,
    authorization: { token },
    jetstream: { store_dir: localNatsStoreOf(data), sync_interval: "always" },
  };
  writeFileSync(file, JSON.stringify(settings), { mode: 0o600 });
  const child = spawn(program, ["-c", file], { stdio: ["ignore", "ignore", "pipe"] });
  let lastLine = "";
  const listening = new Promise<string>((found) =>
    createInterface(child.stderr).on("line", (line) => {
      lastLine = line;
      const address = /client connections on (\S+)/.exec(line)?.[1];
      if (address) found(address);
    }),
  );
  const address = await supervise(supervisor, "nats", child, listening).catch((error) => {
    const advice = "install nats-server 2.10 or later, which can sync each write, or name it with --nats-server";
    throw new PcxError("unavailable", `${program} did not start (${lastLine || messageOf(error)}); ${advice}`);
  });
  return { pid: child.pid, url: `nats://${address}`, urlWithToken: `nats://${token}@${address}` };
}
