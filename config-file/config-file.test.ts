import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { messageOf } from "../proto/failure.ts";
import { runPcx } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { ConfigFile } from "./config-file.ts";

const SECRET = "sk_live_S3cr3t";
const withAuth = (auth: string) => `connections:\n  api:\n    url: https://api.example.org\n    auth: ${auth}\n`;
const withToken = (token: string) => withAuth(`\n      type: bearer\n      token: ${token}`);
const CLEAN = withToken(SECRET);

afterEach(() => void vi.unstubAllEnvs());

function saved(contents: string | Buffer) {
  const folder = scratchFolder();
  writeFileSync(join(folder, "key.txt"), `\ufeff\r\n${SECRET}\r\n \r\n`);
  writeFileSync(join(folder, "wide.txt"), `\ufeff${SECRET}\r\n`, "utf16le");
  writeFileSync(join(folder, "pcx.yaml"), contents);
  return join(folder, "pcx.yaml");
}

function read(contents: string | Buffer) {
  const file = new ConfigFile(saved(contents));
  file.settings();
  return file.manifest();
}

function refusalOf(contents: string | Buffer) {
  try {
    return `accepted: ${JSON.stringify(read(contents))}`;
  } catch (error) {
    return messageOf(error).replaceAll(/\/\S*\//g, "");
  }
}

test.for<[string, string]>([
  ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["a byte-order mark and blank lines", `\ufeff\n\n${CLEAN}\n\n`],
  ["a keyword in capitals", CLEAN.replace("bearer", "Bearer")],
  ["a section with all commented out", `${CLEAN}callers:\n  # ci: {}\n`],
  ["old Mac line ends, and none at the end", CLEAN.replaceAll("\n", "\r").trimEnd()],
  ["tabs and spaces after values", CLEAN.replaceAll(": h", ":\th").replaceAll("\n", " \t\n")],
  ["a comment as a word processor writes it", `# “Cafe\u0301”\u00a0— ours\n${CLEAN}`],
  ["a variable", withToken("${API_KEY}")],
  ["a variable in quotes", withAuth('{ type: bearer, token: "${API_KEY}" }')],
  ["a file beside it, saved on Windows", withToken("${file:key.txt}")],
])("a file with %s reads as the clean one", ([, contents]) => {
  vi.stubEnv("API_KEY", SECRET);
  expect(read(contents)).toEqual(read(CLEAN));
  expect(read(contents)).toMatchObject({ connections: { api: { auth: { type: "bearer", token: SECRET } } } });
});

test("$${ is the characters themselves, and what is filled in is not read again", () => {
  vi.stubEnv("API_KEY", "${OTHER}: [x");
  expect(read(withToken("$${A}${API_KEY}")).connections?.api?.auth).toMatchObject({ token: "${A}${OTHER}: [x" });
});

test.for<[string, string | Buffer, string]>([
  ["an unknown key", `${CLEAN}    alow: []`, ":7: connections.api.alow: is not a known key; did you mean allow?"],
  ["a key in capitals", `${CLEAN}Callers: {}`, ":7: Callers: is not a known key; did you mean callers?"],
  ["a repeated key", `${CLEAN}      token: ${SECRET}`, ":7: token is given twice"],
  ["a bad range", `${CLEAN}    private:\n      - 10.20.0.0/40`, ':8: connections.api.private[0]: "10.20.0.0/40"'],
  ["a bad setting", `${CLEAN}listen: 7400`, ":7: listen: write an address and a port"],
  [
    "perHost inside limits",
    "callers: { ci: { limits: { perHost: { rate: 2/s } } } }",
    ":1: callers.ci.limits.perHost: is no longer read here; move it out of limits, to the caller's own perHost",
  ],
  [
    "another provider's URL",
    "connections: { llm: { provider: anthropic, url: 'https://API.openai.com/v1/' } }",
    ":1: connections.llm.url: is the address of openai",
  ],
  ["a short token", `callers: { ci: { token: ${SECRET} } }`, ":1: callers.ci.token: a token has 20 characters"],
  [
    "a missing variable",
    withToken("${PCX_UNSET}"),
    ":6: connections.api.auth.token: the environment variable PCX_UNSET",
  ],
  ["a missing file", withToken("${file:lost.txt}"), ":6: connections.api.auth.token: lost.txt does not exist"],
  ["a broken placeholder", withToken(`\${${SECRET}`), ":6: connections.api.auth.token: holds a ${ that is neither"],
  ["an unquoted placeholder", withAuth("{ type: bearer, token: ${API_KEY} }"), ":4: inside [ ] or { }, put ${…} in"],
  ["tabs", CLEAN.replace("    url", "\turl"), ":3: YAML is indented with spaces"],
  ["UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le"), " is not UTF-8 text"],
  ["UTF-16 with no mark", Buffer.from(CLEAN, "utf16le"), " is not UTF-8 text"],
  ["a secret file in UTF-16", withToken("${file:wide.txt}"), ":6: connections.api.auth.token: wide.txt is not UTF-8"],
  [
    "a name with an accent",
    CLEAN.replace("api:", "cafe\u0301:"),
    ":2: connections.cafe\u0301: a name is up to 100 letters with no accents",
  ],
  [
    "a password in typographic quotes",
    withAuth(`{ type: basic, user: a, password: “${SECRET}” }`),
    ":4: this line has typographic quotes",
  ],
  [
    "a non-breaking space after a password",
    withAuth(`{ type: basic, user: a, password: ${SECRET}\u00a0}`),
    ":4: this line has a non-breaking",
  ],
  ["a Markdown fence", `\`\`\`yaml\n${CLEAN}\`\`\`\n`, ":1: ``` belongs to Markdown"],
  ["an empty key", withAuth(`{ type: bearer, token: "" }`), ":4: connections.api.auth.token: is empty"],
  ["a number out of range", `${CLEAN}log: { sample: 2 }\n`, ":7: log.sample: must be at most 1"],
  ["nothing", "\n", ":1: the file is empty"],
  ["two documents", `${CLEAN}---\n${CLEAN}`, ":7: a second document starts here"],
  ["no space after a colon", withAuth(`{ type: bearer, token:${SECRET} }`), ":4: inside { }, write key: value"],
  ["a comma in a secret", withAuth(`{ type: bearer, token: a,${SECRET} }`), ":4: inside { }, write key: value"],
  ["a password in the URL", CLEAN.replace("//", `//me:${SECRET}@`), ":3: connections.api.url: a URL may not hold"],
  ["a secret on two lines", withToken(`"${SECRET}\\nx"`), ":6: connections.api.auth.token: goes into a header"],
  ["an open quote", withToken(`"${SECRET}`), ":7: a closing quote"],
  ["a backslash", withToken(`"\\x${SECRET}"`), ":6: inside double quotes a backslash"],
  ...[..."!*@%|>"].map((sign): [string, string, string] => [
    `a secret after ${sign}`,
    withToken(sign + SECRET),
    ":6: ",
  ]),
])("%s is refused by file, line and cause, with no secret quoted", ([, contents, told]) => {
  expect(refusalOf(contents)).toContain(`pcx.yaml${told}`);
  expect(refusalOf(contents)).not.toContain("S3cr3t");
});

test("check needs no secret, and still finds the mistakes beside one", () => {
  const contents = withToken("${PCX_UNSET}");
  expect(new ConfigFile(saved(contents)).check()).toMatchObject([{ path: ["connections", "api", "auth", "token"] }]);
  expect(() => new ConfigFile(saved(`${contents}    allow: [nonsense]`)).check()).toThrow("pcx.yaml:7:");
  expect(new ConfigFile(saved(contents)).settings()).toMatchObject({ maxStale: 86_400_000 });
});

const SHOP = {
  url: "https://api.shop.test",
  allow: ["GET /orders/**"],
  auth: { type: "bearer", token: "${PCX_UNSET}" },
};
const shop = (...allow) => ({ connections: [{ name: "shop", allow }] });

test.for([
  [{ hosts: ["api.shop.test"], denyHosts: ["*"] }, ['hosts[0]: can never match, since "*" in denyHosts wins']],
  [{ hosts: ["*", "**.a.test", "*.a.test:*"], denyHosts: ["*.a.test"] }, ["hosts[2]"]],
  [{ hosts: ["*:*", "a.test", "a.test:8443"], denyHosts: ["*:80", "*:443"] }, ["hosts[1]"]],
  [{ hosts: ["*.a.test", "${PCX_UNSET}"], denyHosts: ["admin.a.test"] }, []],
  [{ connections: ["shpo", "shop", "sh*", "*", "x*", "${PCX_UNSET}"] }, ['connections[0]: "shpo"', "connections[4]"]],
  [shop("POST /orders", "GET /users/*"), ["connections[0].allow[0]", "connections[0].allow[1]"]],
  [shop("* /orders/7", "GET /**", "GET /ord*/7"), []],
])("the rights %j are warned of at %j", ([ci, places]) => {
  const file = new ConfigFile(saved(JSON.stringify({ connections: { shop: SHOP }, callers: { ci } })));
  file.check();
  expect(file.warnings()).toEqual(places.map((place) => expect.stringContaining(`pcx.yaml:1: callers.ci.${place}`)));
});

test("a right is judged by its own workspace's connections", () => {
  const right = { connections: ["shop"] };
  const groups = {
    staff: [
      { role: "viewer", ...right },
      { role: "viewer", workspace: "lab", ...right },
    ],
  };
  const file = new ConfigFile(
    saved(
      JSON.stringify({
        connections: { shop: SHOP },
        modules: { mine: { command: "server", ...right } },
        workspaces: { lab: { modules: { mine: { command: "server", ...right } } } },
        oidc: { issuer: "https://id.test", clientId: "pcx", groups },
      }),
    ),
  );
  file.check();
  expect(file.warnings().map((line) => line.split(": ")[1])).toEqual([
    "workspaces.lab.modules.mine.connections[0]",
    "oidc.groups.staff[1].connections[0]",
  ]);
});

test("a notify rule that can deliver nothing is warned of, and a wrong path is refused without being quoted", () => {
  const fileOf = (...rules) => {
    const notify = rules.map((rule) => ({ on: "Run.Failed", ...rule }));
    const connections = { shop: { url: "https://shop.test" }, outbox: { url: "smtp://mail.test" } };
    return new ConfigFile(saved(JSON.stringify({ connections, notify })));
  };
  const to = "ops@example.com";
  const file = fileOf(
    ...[
      { connection: "shop", path: " /hook\r\n" },
      { connection: "outbox", to },
    ],
    ...[{ connection: "shop", to }, { connection: "outbox" }, { connection: "chat" }],
  );
  expect(file.manifest().notify[0]).toEqual({ on: ["run.failed"], connection: "shop", path: "/hook" });
  expect(file.warnings().map((line) => line.split(": ")[1])).toEqual([2, 3, 4].map((at) => `notify[${at}].connection`));
  const wrong = fileOf({ connection: "shop", path: `https://chat.test/${SECRET}` });
  expect(() => wrong.check()).toThrow("a path that starts with /");
  expect(() => wrong.check()).not.toThrow(SECRET);
});

test.for([
  [{ url: "https://api.shop.test/v1" }, "POST /v1/refunds", "POST /refunds"],
  [{ url: "https://api.shop.test", allow: ["POST /refunds"] }, "POST /refund", "POST /**"],
  [{ url: "smtp://mail.shop.test:587" }, "POST /send", "POST /"],
])("on %j, the confirm rule %s is warned of, and %s is not", ([connection, dead, live]) => {
  const shop = { ...connection, confirm: [live, { rule: dead, approvers: ["ada"] }] };
  const ci = { connections: [{ name: "shop", confirm: [dead, live] }] };
  const file = new ConfigFile(saved(JSON.stringify({ connections: { shop }, callers: { ci } })));
  file.check();
  const places = file.warnings().map((line) => line.split(": ")[1]);
  expect(places).toEqual(["connections.shop.confirm[1]", "callers.ci.connections[0].confirm[0]"]);
});

test("pcx check warns of a rule that can never match, and still passes", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, "pcx.yaml"), 'callers:\n  ci: { hosts: [api.shop.test], denyHosts: ["*"] }\n');
  expect(await runPcx(["check"], { cwd: folder })).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("warning: pcx.yaml:2: callers.ci.hosts[0]: can never match"),
  });
});
