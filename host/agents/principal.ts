/** An agent as a sender. Its rights come from its definition alone. */
import type { AgentSpec } from "../../proto/agent/spec.ts";
import type { CallerSpec } from "../../proto/config/caller.ts";
import type { Documents, Named } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { callerPrincipal, type Principal } from "../core/auth/principal.ts";

const QUOTED_LENGTH = 200;

export function rightsOfAgent(spec: AgentSpec): CallerSpec {
  const { connections, hosts, denyHosts, tools, models, dirs, workflows, agents } = spec;
  return { kind: "agent", connections, hosts, denyHosts, tools, models, dirs, workflows, agents };
}

export function agentPrincipal(agent: Named, rights: CallerSpec, checkTool?: Principal["checkTool"]): Principal {
  return {
    ...callerPrincipal({ ...rights, ...agent }),
    sender: { kind: "agent", name: agent.name },
    refusal: (tool) =>
      new PcxError(
        "not_found",
        `agent ${agent.name} has no tool ${tool.slice(0, QUOTED_LENGTH)}; use those it was given`,
      ),
    checkTool,
  };
}

/** The CONNECTION/MODEL names that a model or an alias stands for. */
export function targetsOf(documents: Documents, workspace: string, model: string): readonly string[] {
  return model.includes("/") ? [model] : (documents.get("alias", workspace, model)?.targets ?? []);
}

export function connectionOf(target: string): string {
  return target.slice(0, target.indexOf("/"));
}
