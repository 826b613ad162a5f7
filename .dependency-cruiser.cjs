// A folder imports only from lower floors; docs/architecture.md gives the reasons.
const floors = [
  ["netguard", "platform"],
  ["proto"],
  ["files", "module-rpc"],
  ["mesh", "access", "bindings", "firewall", "client"],
  ["tracing"],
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
  ["pipeline"],
  ["listener", "models", "mail"],
  ["rpc"],
].map((floor) => floor.map((folder) => `gateway/${folder}`));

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

module.exports = {
  forbidden: [
    ...rulesFor(floors, ["testkit", "chaos"]),
    ...rulesFor(gatewayFloors, ["gateway/gateway"]),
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
