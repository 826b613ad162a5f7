// A node agent in a process of its own, which node-agent-process.ts starts and talks to.
import { pino } from "pino";
import { createRequests } from "../mesh/embedded/requests.ts";
import type { Blobs } from "../mesh/mesh.ts";
import { startNodeAgent } from "../node-agent/agent.ts";
import { call, words } from "../node-agent/sandbox/libc.ts";
import { ALLOW, compileFilter, failWith } from "../node-agent/sandbox/linux/bpf.ts";
import { failureOf } from "../proto/failure.ts";

export interface MainOptions {
  readonly folder: string;
  readonly protectedPaths?: readonly string[];
  readonly temporaryFolder?: string;
  readonly environment?: Readonly<Record<string, string>>;
  /** Stands in for another kernel: this system call is not made, and gives this error number, or 0. */
  readonly brokenCall?: { readonly number: number; readonly errno: number };
}

export type ToAgent = { hash: string; blob: Uint8Array } | { id: number; body: Uint8Array } | "drain";

const { folder, protectedPaths = [], brokenCall }: MainOptions = JSON.parse(process.argv[2] ?? "");
if (brokenCall) {
  const { number, errno } = brokenCall;
  const filter = compileFilter([{ call: [number, number], when: [], verdict: failWith(errno) }], ALLOW);
  const [PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, SECCOMP_MODE_FILTER] = [38, 22, 2];
  call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, words(filter.length / 8, filter), 0, 0);
}

const packages = new Map<string, Uint8Array>();
const mesh = { requests: createRequests(), blobs: { get: async (hash) => packages.get(hash) } as Blobs };
const log = pino({ level: "silent" });
const agent = await startNodeAgent({ name: "n1", mesh, outbox: { add() {} }, folder, log, protectedPaths });

process.on("message", (message: ToAgent) => {
  if (message === "drain") void agent.drain(0).then(() => process.exit());
  else if ("hash" in message) packages.set(message.hash, message.blob);
  else {
    mesh.requests.send({ tier: "node", name: "n1" }, message.body, { timeoutMs: 60_000 }).then(
      (body) => process.send?.({ id: message.id, body }),
      (error: unknown) =>
        process.send?.({ id: message.id, body: Buffer.from(JSON.stringify({ failure: failureOf(error) })) }),
    );
  }
});
process.on("disconnect", () => process.exit());
process.send?.(agent.status().sandbox);
