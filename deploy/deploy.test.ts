import { spawnSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseEnv } from "node:util";
import { CORE_SCHEMA, load, loadAll, mergeTag } from "js-yaml";
import { expect, test } from "vitest";
import { Keyring } from "../access/keyring.ts";
import { ConfigFile } from "../config-file/config-file.ts";
import { parseRange } from "../netguard/ranges.ts";
import { BLOCKS } from "../netguard/table.ts";
import { startFleet } from "../testkit/fleet.ts";
import { CURRENT_NATS } from "../testkit/nats.ts";
import { needs } from "../testkit/needs.ts";
import { launch, PCX, runPcx } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const read = (path) => readFileSync(here(path), "utf8");
const manifests = (path) => loadAll(read(`kubernetes/${path}`));
const containerOf = (path) => manifests(path)[0].spec.template.spec.containers[0];
const { services } = load(read("docker/compose.yaml"), { schema: CORE_SCHEMA.withTags(mergeTag) });
const holds = (range, { family, first }) => range.family === family && range.first <= first && first <= range.last;
const units = readdirSync(here("systemd")).filter((name) => name.endsWith(".service"));

test("systemd finds no fault in a unit, and rates each as little exposed", async (context) => {
  const help = spawnSync("systemd-analyze", ["--help"], { encoding: "utf8" }).stdout ?? "";
  context.skip(!help.includes("--offline"), "needs systemd-analyze 250 or later");
  const folder = scratchFolder();
  cpSync(here("systemd"), folder, { recursive: true });
  // It also checks that each program is installed.
  for (const unit of units)
    writeFileSync(join(folder, unit), read(`systemd/${unit}`).replace(/=\+?(pcx|nft) /g, `=${PCX} `));
  const paths = units.map((unit) => join(folder, unit));

  const verified = await launch("systemd-analyze", ["verify", "--recursive-errors=no", ...paths]).exited;
  expect(verified).toEqual({ code: 0, stdout: "", stderr: "" });
  const rated = await launch("systemd-analyze", ["security", "--offline=true", ...paths]).exited;
  const exposures = [...rated.stdout.matchAll(/Overall exposure level for \S+ ([\d.]+)/g)].map(([, level]) =>
    Number(level),
  );
  expect(exposures).toHaveLength(units.length);
  expect(Math.max(...exposures)).toBeLessThan(3);
});

test("pcx's rules are loaded again after each way in which nftables flushes them", () => {
  const reloads = read("systemd/nftables.service.d/pcx.conf").matchAll(/^(\w+)=.*reload.* pcx-firewall.service$/gm);
  expect(Array.from(reloads, ([, when]) => when)).toEqual(["ExecStartPost", "ExecReload", "ExecStopPost"]);
  // A unit that stops with nftables is not started with it, and cannot be reloaded.
  expect(read("systemd/pcx-firewall.service")).not.toMatch(/^(PartOf|BindsTo|Requires)=/m);
});

test("every command line uses flags that pcx has, and every settings file is valid", async () => {
  const lines = [
    ...units.flatMap((unit) => [...read(`systemd/${unit}`).matchAll(/^Exec\w+=pcx (.*)/gm)].map(([, line]) => line)),
    ...Object.values(services).flatMap(({ build, command }) => (build ? command.join(" ") : [])),
    ...["host.yaml", "gateway.yaml", "node/node.yaml"].map((path) => containerOf(path).args.join(" ")),
  ];
  const commandOf = (line) => line.split(" --")[0];
  const commands = new Set(lines.map(commandOf));
  expect(commands.size).toBe(6);
  for (const command of commands) {
    const { stdout } = await runPcx([...command.split(" "), "--help"]);
    expect(stdout).toContain(`Usage: pcx ${command} `);
    const flags = lines.flatMap((line) => (commandOf(line) === command ? line.match(/--\S+/g) : []));
    for (const flag of flags) expect(stdout).toContain(`${flag} `);
  }
  for (const folder of ["systemd", "docker", "kubernetes"]) {
    const unchecked = new ConfigFile(here(`${folder}/pcx.yaml`)).check().map(({ path }) => path.join("."));
    expect(unchecked).toEqual(["nats.user", "nats.password"]);
  }
});

test("NATS takes the secrets that the script makes, with the variables of Compose and of Kubernetes", async () => {
  needs("openssl", "nats-server");
  const folder = join(scratchFolder(), "secrets");
  const make = () => launch(here("make-secrets.sh"), [folder, "nats-1", "*.nats.example"]).exited;
  expect(await make()).toMatchObject({ code: 0 });
  const { newest } = new Keyring(join(folder, "key"));
  expect(await make()).toMatchObject({ code: 1 });
  expect(new Keyring(join(folder, "key")).newest).toBe(newest);

  const variables = (file) => parseEnv(readFileSync(join(folder, file), "utf8"));
  const passwords = variables("nats.env");
  expect(variables("node-2.env")).toEqual({ NATS_USER: "node-2", NATS_PASSWORD: passwords.PCX_NODE_2_PASSWORD });
  const files = {
    NATS_CA: `"${folder}/nats-ca.pem"`,
    NATS_CERT: `"${folder}/nats.pem"`,
    NATS_KEY: `"${folder}/nats.key"`,
  };
  const ofPod = Object.fromEntries(containerOf("nats.yaml").env.map(({ name, value }) => [name, value]));
  for (const given of [services["nats-1"].environment, ofPod]) {
    const env = { ...given, ...passwords, ...files };
    expect(await launch(CURRENT_NATS, ["-t", "-c", here("nats/server.conf")], { env }).exited).toMatchObject({
      code: 0,
    });
  }
});

test("the gateways' network policy opens public addresses, and none that the guard calls inside", () => {
  const policy = manifests("network-policies.yaml").find(({ metadata }) => metadata.name === "gateway");
  const blocks = policy.spec.egress.flatMap(({ to }) => to.map(({ ipBlock }) => ipBlock));
  const isOpen = (at) =>
    blocks.some(
      ({ cidr, except }) => holds(parseRange(cidr), at) && !except.some((text) => holds(parseRange(text), at)),
    );

  const edges = BLOCKS.flatMap(({ family, first, last }) => [first, last].map((value) => ({ family, first: value })));
  const inside = edges.filter((at) => BLOCKS.find((block) => holds(block, at)).kind !== "public");
  expect(inside.filter(isOpen)).toEqual([]);
  expect(["1.1.1.1", "2606:4700::1111"].map(parseRange).map(isOpen)).toEqual([true, true]);
});

test("every pod may ask a node-local DNS cache, on port 53 alone, and no public resolver", () => {
  const policy = manifests("network-policies.yaml").find(({ metadata }) => metadata.name === "all");
  const rules = policy.spec.egress.filter(({ to }) => to.some(({ ipBlock }) => ipBlock));
  expect(rules.flatMap(({ ports }) => ports.map(({ port, protocol }) => `${protocol} ${port}`))).toEqual([
    "UDP 53",
    "TCP 53",
  ]);
  const blocks = rules[0].to.flatMap(({ ipBlock }) => (ipBlock ? parseRange(ipBlock.cidr) : []));
  const isOpen = (address) => blocks.some((block) => holds(block, parseRange(address)));
  const caches = [
    "169.254.20.10",
    "169.254.25.10",
    "10.96.0.10",
    "172.20.0.10",
    "100.64.0.10",
    "34.118.224.10",
    "fd00::a",
  ];
  expect(caches.filter((address) => !isOpen(address))).toEqual([]);
  expect(["8.8.8.8", "2606:4700::1111"].filter(isOpen)).toEqual([]);
});

test("the example service's account and token are those that its caller names", () => {
  const { issuers, callers } = new ConfigFile(here("kubernetes/example/fleet.yaml")).manifest();
  const { metadata, spec } = manifests("example/billing.yaml").find(({ kind }) => kind === "Deployment");
  const { serviceAccountName, containers, volumes } = spec.template.spec;
  const { audience, path } = volumes[0].projected.sources[0].serviceAccountToken;
  const [{ issuer, subject }] = callers.billing.identities;
  expect(subject).toBe(`system:serviceaccount:${metadata.namespace}:${serviceAccountName}`);
  expect(issuers[issuer].audience).toBe(audience);
  const [{ env, volumeMounts }] = containers;
  expect(env).toContainEqual({ name: "PCX_TOKEN_FILE", value: join(volumeMounts[0].mountPath, path) });
});

test("each way listens with TLS, from files that its hosts and gateways are given and its nodes are not", () => {
  const filesOf = (folder) => {
    const { gateway, admin } = load(read(`${folder}/pcx.yaml`)).tls;
    expect(admin).toEqual(gateway);
    return [gateway.cert, gateway.key];
  };
  expect(filesOf("systemd")).toEqual(["./tls.pem", "./tls.key"]);
  const inCompose = (name) => filesOf("docker").map((path) => services[name].secrets.includes(basename(path)));
  expect(["host-1", "gateway-1", "node-1"].flatMap(inCompose)).toEqual([true, true, true, true, false, false]);
  const inPod = (path) =>
    containerOf(path).volumeMounts.some(({ mountPath }) =>
      filesOf("kubernetes").every((file) => dirname(file) === mountPath),
    );
  expect(["host.yaml", "gateway.yaml", "node/node.yaml"].map(inPod)).toEqual([true, true, false]);
  for (const { startupProbe, readinessProbe, livenessProbe } of ["host.yaml", "gateway.yaml"].map(containerOf))
    for (const { httpGet } of [startupProbe, readinessProbe, livenessProbe]) expect(httpGet.scheme).toBe("HTTPS");
});

test("a mesh serves on the script's certificate, passes Compose's health checks, and takes up a renewed one", async () => {
  needs("openssl");
  const folder = join(scratchFolder(), "secrets");
  await launch(here("make-secrets.sh"), [folder, "nats-1", "--", "pcx.test", "192.0.2.7"]).exited;
  const inFolder = (name) => join(folder, name);
  const verify = (ca, ...checks) =>
    spawnSync("openssl", ["verify", "-x509_strict", "-CAfile", inFolder(ca), ...checks, inFolder("tls.pem")]).status;
  expect(verify("pcx-ca.pem", "-purpose", "sslserver", "-verify_ip", "192.0.2.7")).toBe(0);
  expect(verify("nats-ca.pem")).not.toBe(0);

  const tlsOf = (pair) => ({ config: { tls: { gateway: pair, admin: pair } } });
  const placement = tlsOf({ cert: inFolder("tls.pem"), key: inFolder("tls.key") });
  const fleet = await startFleet();
  const { admin } = await fleet.host(placement);
  const [{ gateway }] = await Promise.all([
    fleet.gateway(placement),
    fleet.node("node-1", tlsOf({ cert: "absent/tls.pem", key: "absent/tls.key" })),
  ]);
  for (const [name, origin] of Object.entries({ "host-1": admin, "gateway-1": gateway })) {
    const [, , ...probe] = services[name].healthcheck.test;
    const codeAt = async (url) => (await launch(process.execPath, [...probe.slice(0, -1), url]).exited).code;
    expect(await codeAt(probe.at(-1).replace(/127[\d.:]+/, new URL(origin).host))).toBe(0);
    expect(await codeAt(`${origin}/missing`)).toBe(1);
  }

  const ca = readFileSync(inFolder("pcx-ca.pem"));
  const isTrustedAs = (servername) => (origin) =>
    new Promise((resolve) =>
      get(`${origin}/readyz`, { ca, servername, agent: false }, (reply) =>
        resolve(reply.resume().statusCode === 200),
      ).on("error", () => resolve(false)),
    );
  const trusted = (name) => Promise.all([admin, gateway].map(isTrustedAs(name)));
  expect([...(await trusted("pcx.test")), ...(await trusted("new.test"))]).toEqual([true, true, false, false]);
  expect(await launch(here("make-certificate.sh"), [folder, "new.test"]).exited).toMatchObject({ code: 0 });
  await expect.poll(() => trusted("new.test")).toEqual([true, true]);
});
