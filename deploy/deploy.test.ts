import { spawnSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseEnv } from "node:util";
import { CORE_SCHEMA, load, loadAll, mergeTag } from "js-yaml";
import { expect, test } from "vitest";
import { Keyring } from "../access/keyring.ts";
import { ConfigFile } from "../cli/config/config-file.ts";
import { parseRange } from "../netguard/ranges.ts";
import { BLOCKS } from "../netguard/table.ts";
import { CURRENT_NATS } from "../testkit/nats.ts";
import { needs } from "../testkit/needs.ts";
import { launch, PCX, runPcx } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const read = (path) => readFileSync(here(path), "utf8");
const manifests = (path) => loadAll(read(`kubernetes/${path}`));
const containerOf = (path) => manifests(path)[0].spec.template.spec.containers[0];
const { services } = load(read("docker/compose.yaml"), { schema: CORE_SCHEMA.withTags(mergeTag) });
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
  const holds = (range, { family, first }) => range.family === family && range.first <= first && first <= range.last;
  const isOpen = (at) =>
    blocks.some(
      ({ cidr, except }) => holds(parseRange(cidr), at) && !except.some((text) => holds(parseRange(text), at)),
    );

  const edges = BLOCKS.flatMap(({ family, first, last }) => [first, last].map((value) => ({ family, first: value })));
  const inside = edges.filter((at) => BLOCKS.find((block) => holds(block, at)).kind !== "public");
  expect(inside.filter(isOpen)).toEqual([]);
  expect(["1.1.1.1", "2606:4700::1111"].map(parseRange).map(isOpen)).toEqual([true, true]);
});
