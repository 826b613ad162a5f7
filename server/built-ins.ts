/** Where each built-in runs and what it is given. Each is imported on first use, so a pure proxy loads none. */

import { setImmediate as nextTurn } from "node:timers/promises";
import type { Module } from "../bindings/typescript/index.ts";
import type { GatewayModules } from "../gateway/rpc/tools.ts";
import type { BuiltIn, BuiltIns } from "../host/core/catalog/entry.ts";
import type { Host } from "../host/host.ts";
import type { Mesh } from "../mesh/mesh.ts";
import type { PortFor } from "../modules-builtin/agent/index.ts";
import { whenDescriptorsAreFree } from "../platform/descriptors.ts";
import { PcxError } from "../proto/failure.ts";
import type { RunningModule } from "../proto/module/call.ts";
import type { Grants } from "../proto/module/grants.ts";
import type { HttpPort } from "../proto/module/http-port.ts";
import type { MailPort } from "../proto/module/mail-port.ts";
import { KiB } from "../proto/units.ts";

type Port = HttpPort & MailPort;

const LARGE_REPLY_BYTES = 64 * KiB;

const GRANTS: Readonly<Record<string, Grants>> = {
  board: { memory: true },
  skills: { memory: true },
  files: { files: [] },
  git: { files: [], processes: ["git"] },
  process: { files: [], processes: [] },
  http: { network: ["*:*"] },
  mail: { network: ["*:*"], memory: true },
  models: { network: ["*:*"] },
};

const ON_NODES: Readonly<Record<string, () => Promise<Module>>> = {
  board: async () => (await import("../modules-builtin/board/index.ts")).createBoardModule(),
  skills: async () => (await import("../modules-builtin/skills/index.ts")).createSkillsModule(),
  files: async () => (await import("../modules-builtin/files/index.ts")).createFilesModule(),
  git: async () => (await import("../modules-builtin/git/index.ts")).createGitModule(),
  process: async () => (await import("../modules-builtin/process/index.ts")).createProcessModule(),
};

const IN_GATEWAYS: Readonly<Record<string, (port: Port) => Promise<Module>>> = {
  http: async (port) => (await import("../modules-builtin/http/index.ts")).createHttpModule(port),
  mail: async (port) => (await import("../modules-builtin/mail/index.ts")).createMailModule(port),
  models: async (port) => (await import("../modules-builtin/models/index.ts")).createModelsModule(port),
};

const IN_HOSTS: Readonly<Record<string, (host: Host, mesh: Mesh) => Promise<Module | RunningModule>>> = {
  memory: async (_, { state }) => (await import("../modules-builtin/memory/index.ts")).createMemoryModule(state),
  approvals: async ({ approvals }) =>
    (await import("../modules-builtin/approvals/index.ts")).createApprovalsModule(approvals),
  workflow: async ({ workflows }) =>
    (await import("../modules-builtin/workflow/index.ts")).createWorkflowModule((call) => workflows.port(call)),
  modules: async (host) =>
    (await import("../modules-builtin/modules/index.ts")).createModulesModule(await host.loadInstaller()),
  agent: async (host) => (await import("../modules-builtin/agent/index.ts")).createAgentModule(agentsOf(host)),
  team: async (host) => (await import("../modules-builtin/team/index.ts")).createTeamModule(agentsOf(host)),
  chief: async (host) => (await import("../modules-builtin/chief/index.ts")).createChiefModule(agentsOf(host)),
};

function agentsOf({ agents }: Host): PortFor {
  return (call) => agents.port(call);
}

/** A host makes the gateway's modules only to read what they declare. */
const refuse = (): Promise<never> => Promise.reject(new PcxError("internal", "only a gateway dials out"));
const NO_WAY_OUT: Port = { send: refuse, sendMail: refuse };

function builtIn(
  name: string,
  runsOn: BuiltIn["runsOn"],
  create: () => Promise<Module | RunningModule>,
): [string, BuiltIn] {
  const load = (): Promise<RunningModule> =>
    whenDescriptorsAreFree()
      .then(create)
      .then((made) => ("inProcess" in made ? made.inProcess() : made));
  return [name, { runsOn, grants: GRANTS[name] ?? {}, load }];
}

/** `host` is asked for on first use, since a host is made with its built-ins. */
export function builtInsOfHost(mesh: Mesh, host: () => Host): BuiltIns {
  return new Map([
    ...Object.entries(IN_HOSTS).map(([name, create]) => builtIn(name, "host", () => create(host(), mesh))),
    ...Object.entries(IN_GATEWAYS).map(([name, create]) => builtIn(name, "gateway", () => create(NO_WAY_OUT))),
    ...Object.entries(ON_NODES).map(([name, create]) => builtIn(name, "node", create)),
  ]);
}

/** A module takes milliseconds over a large reply. Of many that end together, one goes on in each turn of the event loop. */
function paced(port: Port): Port {
  let turn = Promise.resolve();
  return {
    sendMail: (...request) => port.sendMail(...request),
    async send(call, ask) {
      // Nothing more is fetched while large replies wait.
      await turn;
      const outcome = await port.send(call, ask);
      if ((outcome.reply?.body.length ?? 0) > LARGE_REPLY_BYTES) {
        turn = turn.then(() => nextTurn());
        await turn;
      }
      return outcome;
    },
  };
}

export const GATEWAY_MODULES: GatewayModules = new Map(
  Object.entries(IN_GATEWAYS).map(([name, create]) => [
    name,
    async (port: Port) => (await create(paced(port))).inProcess(),
  ]),
);
