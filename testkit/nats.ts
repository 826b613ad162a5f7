import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { once } from "node:events";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { pino } from "pino";
import { vi } from "vitest";
import { type NatsMesh, type NatsOptions, openNatsMesh } from "../mesh/nats/open.ts";
import { makeCertificate } from "./certificates.ts";
import { atEnd } from "./lifetime.ts";
import { needs } from "./needs.ts";
import { scratchFolder } from "./scratch.ts";

const inProject = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));
const ifPresent = (path: string): string | undefined => (existsSync(path) ? path : undefined);

export const CURRENT_NATS = process.env.PCX_TEST_NATS ?? ifPresent(inProject(".tools/nats-server")) ?? "nats-server";
/** Debian's 2.9, where get-tools.sh could fetch it. */
export const OLD_NATS = ifPresent(inProject(".tools/nats-server-2.9"));

const USERS = ["host", "gateway", "node-1", "node-2"] as const;
type User = (typeof USERS)[number];
const PATIENCE = { timeout: 45_000, interval: 50 };

interface NatsServer {
  readonly name: string;
  readonly port: number;
  readonly url: string;
  /** With the same ports and data as before. */
  start(): Promise<void>;
  stop(signal?: "SIGTERM" | "SIGKILL"): Promise<void>;
  /** SIGSTOP makes a server that accepts connections and says nothing. SIGHUP has it read its files again. */
  signal(signal: "SIGSTOP" | "SIGCONT" | "SIGHUP"): void;
  /** While it is stopped. */
  wipe(): void;
  /** A page of its monitoring port, such as `jsz?streams=true`. */
  monitor<T>(page: string): Promise<T>;
}

export interface Nats {
  readonly servers: readonly NatsServer[];
  readonly urls: string[];
  /** When secured: the authority's PEM and its file, and the password of each user in deploy/nats/identities.conf. */
  readonly security?: { ca: string; caFile: string; passwords: Record<User, string> };
  /** Starts those that are stopped, and waits until the streams can be used. */
  start(): Promise<void>;
  stop(signal?: "SIGTERM" | "SIGKILL"): Promise<void>;
}

export interface NatsSetup {
  /** `secured` is a cluster of three that runs on the files in deploy/nats/. */
  readonly kind?: "single" | "cluster" | "secured";
  readonly program?: string;
  /** For a server that is not `secured`, in place of turning JetStream on. */
  readonly flags?: readonly string[];
  /** For `secured`, in place of deploy/nats/server.conf. */
  readonly conf?: string;
}

/** Real servers on loopback, which end with the test. */
export async function startNats(setup: NatsSetup = {}): Promise<Nats> {
  const { kind = "single", program = CURRENT_NATS, flags, conf = inProject("deploy/nats/server.conf") } = setup;
  needs("nats-server");
  const folder = scratchFolder();
  const ports = await Promise.all(
    Array.from({ length: kind === "single" ? 1 : 3 }, async () => ({
      client: await freePort(),
      cluster: await freePort(),
      monitor: await freePort(),
    })),
  );
  const routes = ports.map(({ cluster }) => `nats://127.0.0.1:${cluster}`);
  const secured = kind === "secured" ? secure(folder) : undefined;

  const servers = ports.map(({ client, cluster, monitor }, index) => {
    const name = `nats-${index + 1}`;
    const data = join(folder, name);
    const plain = ["-n", name, "-a", "127.0.0.1", "-p", `${client}`, "-m", `${monitor}`];
    plain.push(...(flags ?? ["--jetstream", "--store_dir", data]));
    if (kind === "cluster")
      plain.push("--cluster_name", "pcx", "--cluster", routes[index] ?? "", "--routes", `${routes}`);
    const settings = {
      ...secured?.settings,
      NATS_NAME: name,
      NATS_LISTEN: `127.0.0.1:${client}`,
      NATS_ADVERTISE: `127.0.0.1:${client}`,
      NATS_MONITOR: `127.0.0.1:${monitor}`,
      NATS_CLUSTER_LISTEN: `127.0.0.1:${cluster}`,
      NATS_ROUTES: routes,
      NATS_DATA: data,
    };
    // The server reads a variable as it would a value in its file.
    const env = Object.fromEntries(Object.entries(settings).map(([key, value]) => [key, JSON.stringify(value)]));
    const args = secured ? ["-c", conf] : plain;
    const url = `${secured ? "tls" : "nats"}://127.0.0.1:${client}`;
    return createNatsServer({ name, port: client, url, monitor, data, program, args, env });
  });

  const nats: Nats = {
    servers,
    urls: servers.map(({ url }) => url),
    security: secured?.security,
    async start() {
      await Promise.all(servers.map((server) => server.start()));
      await Promise.all(servers.map((server) => vi.waitFor(() => server.monitor("healthz"), PATIENCE)));
    },
    stop: async (signal) => void (await Promise.all(servers.map((server) => server.stop(signal)))),
  };
  atEnd(() => nats.stop("SIGKILL"));
  await nats.start();
  return nats;
}

/** What a process of this role needs to connect. A node's name picks its identity. */
export function natsOptions(nats: Nats, role: NatsOptions["role"], name = `${role}-1`): NatsOptions {
  const user = (role === "node" ? name : role) as User;
  const { security } = nats;
  const secured = security && { tls: { ca: security.ca }, credentials: { user, password: security.passwords[user] } };
  return { servers: nats.urls, role, name, log: pino({ enabled: false }), ...secured };
}

/** For `--nats`: every server, with the credential of this user if secured. `security.caFile` is the authority. */
export function natsUrl({ urls, security }: Nats, user: User = "host"): string {
  return urls.map((url) => (security ? url.replace("://", `://${user}:${security.passwords[user]}@`) : url)).join(",");
}

/** A mesh that closes with the test. It has not yet reached anything. */
export async function openTestMesh(options: NatsOptions): Promise<NatsMesh> {
  const mesh = await openNatsMesh(options);
  atEnd(() => mesh.close());
  return mesh;
}

/** A mesh that is ready for use. A host must come first. */
export async function joinNats(nats: Nats, role: NatsOptions["role"], name?: string): Promise<NatsMesh> {
  const mesh = await openTestMesh(natsOptions(nats, role, name));
  await mesh.reached(PATIENCE.timeout);
  return mesh;
}

function secure(folder: string): { security: Nats["security"]; settings: Record<string, string> } {
  const { ca, cert, key } = makeCertificate(["127.0.0.1"]);
  const save = (file: string, text: string): string => {
    writeFileSync(join(folder, file), text);
    return join(folder, file);
  };
  const passwords = USERS.map((user) => [user, randomBytes(16).toString("hex")] as const);
  const caFile = save("ca.pem", ca);
  return {
    security: { ca, caFile, passwords: Object.fromEntries(passwords) as Record<User, string> },
    settings: {
      NATS_CA: caFile,
      NATS_CERT: save("server.pem", cert),
      NATS_KEY: save("server.key", key),
      ...Object.fromEntries(
        passwords.map(([user, word]) => [`PCX_${user.replace("-", "_").toUpperCase()}_PASSWORD`, word]),
      ),
    },
  };
}

interface Launch extends Pick<NatsServer, "name" | "port" | "url"> {
  readonly monitor: number;
  readonly data: string;
  readonly program: string;
  readonly args: string[];
  readonly env: Record<string, string>;
}

function createNatsServer({ name, port, url, monitor, data, program, args, env }: Launch): NatsServer {
  let child: ChildProcess | undefined;
  return {
    name,
    port,
    url,
    async start() {
      if (child) return;
      const started = spawn(program, args, { env: { ...process.env, ...env }, stdio: ["ignore", "ignore", "pipe"] });
      child = started;
      let output = "";
      await new Promise<void>((resolve, reject) => {
        started.stderr.on("data", (chunk) => {
          output = `${output}${chunk}`.slice(-4000);
          if (output.includes("Server is ready")) resolve();
        });
        started.on("error", reject);
        started.on("close", () => {
          child = undefined;
          reject(new Error(`nats-server stopped: ${output}`));
        });
      });
    },
    async stop(signal = "SIGTERM") {
      if (child?.kill(signal)) await once(child, "close");
    },
    signal: (signal) => void child?.kill(signal),
    wipe: () => rmSync(data, { recursive: true, force: true }),
    async monitor<T>(page: string) {
      const response = await fetch(`http://127.0.0.1:${monitor}/${page}`);
      if (!response.ok) throw new Error(`${name} answered ${response.status}: ${await response.text()}`);
      return (await response.json()) as T;
    },
  };
}

const taken = new Set<number>();

/** Below the range that the kernel hands out, so that it is still free when a stopped server starts again. */
async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(10_000, 32_000);
    if (taken.has(port)) continue;
    taken.add(port);
    const server = createServer().listen(port, "127.0.0.1");
    const isFree = await once(server, "listening").then(Boolean, () => false);
    if (isFree) return new Promise((resolve) => server.close(() => resolve(port)));
  }
}
