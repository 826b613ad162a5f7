/** What runs on each machine: NATS on the files in deploy/nats/, and the built `pcx`. */
import { randomBytes } from "node:crypto";
import { copyFileSync, existsSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { createKeyFile } from "../../access/keyring.ts";
import { issueCertificate } from "../../testkit/openssl.ts";
import { RUN_FOLDER } from "../seal.ts";
import type { Machine } from "./machine.ts";
import { type Name, TIERS } from "./names.ts";
import { HOSTS, type Outside } from "./outside.ts";
import { KEY_PATH, REFRESH_MS } from "./vault.ts";

const PROJECT = dirname(createRequire(import.meta.url).resolve("pcx-mesh/package.json"));
const FETCHED_NATS = join(PROJECT, ".tools/nats-server");
const NATS = process.env.PCX_TEST_NATS ?? (existsSync(FETCHED_NATS) ? FETCHED_NATS : "nats-server");
/** A node agent tries each Python on its path as it starts, and a version manager's take seconds. */
const SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin";
/** Shipping every record, and reading it back, would cost more than all else in a run. */
const TRAFFIC_SAMPLE = 0.05;

/** Options for Node, in a soak. */
export const WITH_GAUGE = ["--import", join(PROJECT, "dist/chaos/fleet/gauge.js")];

export const PORTS = { gateway: 7400, admin: 7401, nats: 4222, cluster: 6222, monitor: 8222 };

const randomText = (): string => randomBytes(16).toString("hex");

export interface Credentials {
  /** Of the caller `operator`, an admin; and of `shop`, a service. */
  readonly tokens: Readonly<Record<"operator" | "shop", string>>;
  readonly passwords: Readonly<Record<string, string>>;
  readonly caFile: string;
}

export function installPrograms(
  machines: Readonly<Record<Name, Machine>>,
  outside: Outside,
  nodeOptions: readonly string[],
): Credentials {
  const servers = TIERS.nats.map((name) => machines[name]);
  const credentials = {
    tokens: { operator: randomText(), shop: randomText() },
    passwords: Object.fromEntries(["host", "gateway", ...TIERS.node].map((user) => [user, randomText()])),
    caFile: join(RUN_FOLDER, "ca.pem"),
  };
  installNats(servers, credentials);

  const key = join(RUN_FOLDER, "key");
  createKeyFile(key);
  const settings = {
    host: { admin: `:${PORTS.admin}`, ...manifest(credentials, outside) },
    gateway: { listen: `:${PORTS.gateway}`, dns: { servers: [outside.dns.address] }, log: { sample: TRAFFIC_SAMPLE } },
    node: {},
  };
  for (const tier of ["host", "gateway", "node"] as const) {
    for (const name of TIERS[tier]) {
      const machine = machines[name];
      const user = tier === "node" ? name : tier;
      const nats = {
        servers: servers.map(({ address }) => `tls://${address}:${PORTS.nats}`),
        user,
        password: credentials.passwords[user],
        tls: { ca: credentials.caFile },
      };
      writeFileSync(join(machine.disk, "pcx.yaml"), JSON.stringify({ nats, ...settings[tier] }));
      if (tier !== "node") copyFileSync(key, join(machine.disk, "key"));
      const flags = ["--name", name, ...(tier === "node" ? [] : ["--key", "key"])];
      const command = [process.execPath, ...nodeOptions, join(PROJECT, "dist/cli/main.js"), tier, ...flags];
      machine.install({ command, env: { PATH: SYSTEM_PATH }, ready: `${name} is ready` });
    }
  }
  return credentials;
}

/** The other connections are made through the API, so that no file holds their secrets. */
function manifest({ tokens }: Credentials, { ca }: Outside): object {
  const reference = { vault: "vault", path: KEY_PATH, field: "key", refresh: `${REFRESH_MS}ms` };
  return {
    connections: {
      vault: { url: `https://${HOSTS.vault}`, tls: { ca }, auth: { type: "bearer", token: "the-token-for-vault" } },
      rotating: { url: `https://${HOSTS.secure}/rotating`, tls: { ca }, auth: { type: "bearer", token: reference } },
      siem: { url: `https://${HOSTS.siem}`, tls: { ca } },
    },
    exports: { siem: { connection: "siem", format: "jsonl" } },
    callers: {
      operator: { kind: "person", role: "admin", token: tokens.operator },
      shop: { token: tokens.shop, connections: ["*"], tools: ["http.request", "courier.send", "memory.*"] },
    },
    approvals: { hold: "2s" },
    modules: { courier: { path: fileURLToPath(new URL("../courier", import.meta.url)), connections: ["api"] } },
  };
}

function installNats(servers: readonly Machine[], { passwords, caFile }: Credentials): void {
  const { ca, cert, key } = issueCertificate(servers.map(({ address }) => address));
  writeFileSync(caFile, ca);
  for (const server of servers) {
    const { name, address, disk } = server;
    writeFileSync(join(disk, "server.pem"), cert);
    writeFileSync(join(disk, "server.key"), key);
    const variables = {
      NATS_NAME: name,
      NATS_LISTEN: `${address}:${PORTS.nats}`,
      NATS_ADVERTISE: `${address}:${PORTS.nats}`,
      NATS_MONITOR: `${address}:${PORTS.monitor}`,
      NATS_CLUSTER_LISTEN: `${address}:${PORTS.cluster}`,
      NATS_ROUTES: servers.map((each) => `nats://${each.address}:${PORTS.cluster}`),
      NATS_DATA: disk,
      NATS_CA: caFile,
      NATS_CERT: join(disk, "server.pem"),
      NATS_KEY: join(disk, "server.key"),
      ...Object.fromEntries(
        Object.entries(passwords).map(([user, word]) => [`PCX_${user.replace("-", "_").toUpperCase()}_PASSWORD`, word]),
      ),
    };
    server.install({
      command: [NATS, "-c", join(PROJECT, "deploy/nats/server.conf")],
      // The server reads a variable as it would a value in its file.
      env: Object.fromEntries(Object.entries(variables).map(([variable, value]) => [variable, JSON.stringify(value)])),
      ready: "Server is ready",
    });
  }
}
