const { readdirSync } = require("node:fs");
const { join } = require("node:path");

// A folder imports only from lower floors; docs/architecture.md gives the reasons.
const floors = [
  ["netguard", "platform"],
  ["proto"],
  ["files", "module-rpc"],
  ["mesh", "access", "bindings", "firewall", "client"],
  ["tracing", "confirm"],
  ["gateway", "host", "node-agent", "modules-builtin", "console", "bench"],
  ["config-file"],
  ["server"],
  ["cli"],
];
// The same holds inside the gateway, type imports included.
const gatewayFloors = [
  ["http"],
  ["telemetry", "masking"],
  ["limits"],
  ["upstream"],
  ["credentials"],
  ["policy"],
  ["secret-managers"],
  ["pipeline"],
  ["listener", "models", "mail", "mcp"],
  ["rpc"],
].map((floor) => floor.map((folder) => `gateway/${folder}`));
// And inside the host. Each list orders all the subfolders of one folder.
const hostFloors = {
  host: [
    ["core"],
    ["events", "installer", "mcp", "notify", "observability", "sign-in"],
    ["workflows", "agents"],
    ["apply"],
    ["api"],
  ],
  "host/core": [["store", "outbound", "openapi"], ["auth"], ["resources", "approvals"], ["catalog"], ["calls"]],
  "host/workflows": [["language"], ["permissions"], ["versions"], ["runs"], ["restore"], ["triggers"]],
  "host/installer": [["dependencies"]],
  "host/observability": [["activity", "export", "logs", "usage"]],
};

const anyOf = (folders) => `^(${folders.join("|")})[/.]`;

const rulesFor = (levels, above) =>
  levels.flatMap((floor, level) =>
    floor.map((folder) => ({
      name: `${folder}-imports-only-lower-floors`,
      severity: "error",
      from: { path: `^${folder}/` },
      to: { path: anyOf([...levels.slice(level).flat(), ...above].filter((other) => other !== folder)) },
    })),
  );

// A folder's own files are above all of its subfolders.
const rulesWithin = ([parent, levels]) => {
  const unlisted = readdirSync(join(__dirname, parent), { withFileTypes: true }).find(
    (entry) => entry.isDirectory() && !levels.flat().includes(entry.name),
  );
  if (unlisted) throw new Error(`${parent}/${unlisted.name} has no floor; add it to hostFloors`);
  const paths = levels.map((floor) => floor.map((folder) => `${parent}/${folder}`));
  return [
    ...rulesFor(paths, []),
    {
      name: `subfolders-of-${parent}-import-none-of-its-files`,
      severity: "error",
      from: { path: `^${parent}/[^/]+/` },
      to: { path: `^${parent}/[^/]+$` },
    },
  ];
};

module.exports = {
  forbidden: [
    ...rulesFor(floors, ["testkit", "chaos"]),
    ...rulesFor(gatewayFloors, ["gateway/gateway"]),
    ...Object.entries(hostFloors).flatMap(rulesWithin),
    {
      name: "api-imports-no-route",
      severity: "error",
      from: { path: "^host/api/[^/]+$" },
      to: { path: "^host/api/routes/" },
    },
    {
      name: "upstream-knows-nothing-of-masking",
      severity: "error",
      from: { path: "^gateway/upstream/" },
      to: { path: "^gateway/masking/" },
    },
    {
      name: "proto-does-not-dial",
      severity: "error",
      from: { path: "^(proto|files|module-rpc)/" },
      to: { path: "^netguard/" },
    },
    {
      name: "no-cycles",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
    {
      name: "built-in-modules-stay-out-of-the-tiers",
      severity: "error",
      from: { path: "^modules-builtin/" },
      to: { path: anyOf(["netguard", "mesh", "access", "firewall", "client"]) },
    },
    {
      name: "nats-stays-in-mesh-nats",
      severity: "error",
      from: { pathNot: "^(mesh/nats|testkit)/" },
      to: { path: "node_modules/(nats|@nats-io)/" },
    },
  ],
  options: {
    doNotFollow: { path: "node_modules" },
    exclude: { path: "^(dist|examples|\\.tools)/|\\.test\\.ts$" },
    tsPreCompilationDeps: true,
  },
};
