/** Where each built-in runs and what it is given. Each is imported on first use, so a pure proxy loads none. */

import type { Module } from "../../bindings/typescript/index.ts";
import type { GatewayModules } from "../../gateway/tools/serve-tools.ts";
import type { Host } from "../../host/host.ts";
import type { BuiltIn, BuiltIns } from "../../host/modules/built-in.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import type { PortFor } from "../../modules-builtin/agent/index.ts";
import { PcxError } from "../../proto/failure.ts";
import type { Grants } from "../../proto/module/grants.ts";
import type { HttpPort } from "../../proto/module/http-port.ts";
import type { MailPort } from "../../proto/module/mail-port.ts";

const ON_NODES: Readonly<Record<string, [Grants, () => Promise<Module>]>> = {
  board: [{ memory: true }, async () => (await import("../../modules-builtin/board/index.ts")).createBoardModule()],
  skills: [{ memory: true }, async () => (await import("../../modules-builtin/skills/index.ts")).createSkillsModule()],
  files: [{ files: [] }, async () => (await import("../../modules-builtin/files/index.ts")).createFilesModule()],
  git: [
    { files: [], processes: ["git"] },
    async () => (await import("../../modules-builtin/git/index.ts")).createGitModule(),
  ],
  process: [
    { files: [], processes: [] },
    async () => (await import("../../modules-builtin/process/index.ts")).createProcessModule(),
  ],
};

const OVER_AGENTS: Readonly<Record<string, (portFor: PortFor) => Promise<Module>>> = {
  agent: async (portFor) => (await import("../../modules-builtin/agent/index.ts")).createAgentModule(portFor),
  team: async (portFor) => (await import("../../modules-builtin/team/index.ts")).createTeamModule(portFor),
  chief: async (portFor) => (await import("../../modules-builtin/chief/index.ts")).createChiefModule(portFor),
};

type Port = HttpPort & MailPort;

const IN_GATEWAYS: Readonly<Record<string, (port: Port) => Promise<Module>>> = {
  http: async (port) => (await import("../../modules-builtin/http/index.ts")).createHttpModule(port),
  mail: async (port) => (await import("../../modules-builtin/mail/index.ts")).createMailModule(port),
  models: async (port) => (await import("../../modules-builtin/models/index.ts")).createModelsModule(port),
};

/** A host makes the gateway's modules only to read what they declare. */
const refuse = (): Promise<never> => Promise.reject(new PcxError("internal", "only a gateway dials out"));
const NO_WAY_OUT: Port = { send: refuse, sendMail: refuse };

function builtIn(runsOn: BuiltIn["runsOn"], grants: Grants, create: () => Promise<Module>): BuiltIn {
  return { runsOn, grants, load: async () => (await create()).inProcess() };
}

/** `host` is asked for on first use, since a host is made with its built-ins. */
export function builtInsOfHost(mesh: Mesh, host: () => Host): BuiltIns {
  return new Map<string, BuiltIn>([
    [
      "approvals",
      builtIn("host", {}, async () =>
        (await import("../../modules-builtin/approvals/index.ts")).createApprovalsModule(host().approvals),
      ),
    ],
    [
      "workflow",
      builtIn("host", {}, async () =>
        (await import("../../modules-builtin/workflow/index.ts")).createWorkflowModule((call) =>
          host().workflows.port(call),
        ),
      ),
    ],
    [
      "memory",
      builtIn("host", {}, async () =>
        (await import("../../modules-builtin/memory/index.ts")).createMemoryModule(mesh.state),
      ),
    ],
    [
      "modules",
      {
        runsOn: "host",
        grants: {},
        load: async () =>
          (await import("../../modules-builtin/modules/index.ts")).createModulesModule(await host().loadInstaller()),
      },
    ],
    ...Object.entries(OVER_AGENTS).map(
      ([name, create]) => [name, builtIn("host", {}, () => create((call) => host().agents.port(call)))] as const,
    ),
    ...Object.entries(IN_GATEWAYS).map(
      ([name, create]) =>
        [
          name,
          builtIn("gateway", { network: ["*:*"], ...(name === "mail" && { memory: true }) }, () => create(NO_WAY_OUT)),
        ] as const,
    ),
    ...Object.entries(ON_NODES).map(([name, [grants, create]]) => [name, builtIn("node", grants, create)] as const),
  ]);
}

export const GATEWAY_MODULES: GatewayModules = new Map(
  Object.entries(IN_GATEWAYS).map(([name, create]) => [name, async (port: Port) => (await create(port)).inProcess()]),
);
