// A folder imports only from lower floors; docs/architecture.md gives the reasons.
const floors = [
  ["netguard", "proto"],
  ["mesh", "access", "bindings", "firewall", "client"],
  ["tracing"],
  ["gateway", "host", "node-agent", "modules-builtin", "console", "bench"],
  ["cli"],
];
const anyOf = (folders) => `^(${folders.join("|")})/`;

const floorRules = floors.flatMap((floor, level) =>
  floor.map((folder) => ({
    name: `${folder}-imports-only-lower-floors`,
    severity: "error",
    from: { path: `^${folder}/` },
    to: { path: anyOf([...floors.slice(level).flat(), "testkit", "chaos"].filter((other) => other !== folder)) },
  })),
);

module.exports = {
  forbidden: [
    ...floorRules,
    {
      name: "no-cycles",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
    {
      name: "built-in-modules-import-only-bindings-and-proto",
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
