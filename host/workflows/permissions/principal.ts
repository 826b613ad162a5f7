/** The principal of one workflow step's call. */

import { isStronger } from "../../../access/rights.ts";
import { PcxError } from "../../../proto/failure.ts";
import { Effect, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import type { JsonObject } from "../../../proto/module/json.ts";
import type { Reach, ToolPermission } from "../../../proto/workflow/documents.ts";
import type { Principal } from "../../core/auth/principal.ts";
import { askOf, HTTP_TOOL, holdsValue, splitUrl } from "./coverage.ts";
import { valuesOf, withDefaults } from "./reach.ts";

const QUOTED_LENGTH = 200;

export interface StepCall {
  readonly workflow: string;
  readonly tool: string;
  readonly input: JsonObject;
  /** What the step asked of this tool, if anything. */
  readonly permission: ToolPermission | undefined;
  /** Why the permission is no longer approved, if so. */
  revocation(): PcxError | undefined;
}

/** It has the rights of this one step, which the gateway holds each of its requests and redirects to. */
export function workflowPrincipal(call: StepCall): Principal {
  const { workflow, tool, permission } = call;
  const reach = permission?.reach ?? {};
  return {
    sender: { kind: "workflow", name: workflow },
    ...(tool === HTTP_TOOL ? requestRights(reach) : { rights: namedRights(tool, reach) }),
    dirs: reach.dir ?? [],
    mayUse: (module) => tool.startsWith(`${module}.`),
    mayCall: (name) => name === permission?.tool,
    refusal: () => unlisted(call),
    checkTool: (_, declaration) => call.revocation() ?? excessOf(call, declaration),
  };
}

/** A dry run reads with the rights of whoever started it. Other calls are only simulated, so they need no right. */
export function dryRunPrincipal(call: StepCall, requester: Principal): Principal {
  const lacking = (): PcxError =>
    new PcxError(
      "denied",
      `denied: a dry run reads with the rights of ${requester.sender.name}, which lack ${call.tool}`,
    );
  return {
    ...requester,
    mayCall: (name) => name === call.permission?.tool,
    refusal: () => unlisted(call),
    checkTool(module, declaration) {
      const excess = call.revocation() ?? excessOf(call, declaration);
      if (excess || declaration.effect !== Effect.READ) return excess;
      return requester.mayCall(call.tool) ? requester.checkTool?.(module, declaration) : lacking();
    },
  };
}

function unlisted({ workflow, tool }: StepCall): PcxError {
  const name = tool.slice(0, QUOTED_LENGTH);
  return new PcxError("denied", `denied: this step of workflow ${workflow} may not call ${name}; list it under within`);
}

function excessOf({ workflow, tool, input, permission }: StepCall, declaration: ToolDeclaration): PcxError | undefined {
  const refuse = (why: string): PcxError => new PcxError("denied", `denied: ${why}`);
  const { effect, reach, through = [] } = permission as ToolPermission;
  if (isStronger(declaration.effect, effect))
    return refuse(
      `${tool} was approved as ${effect}, and is now ${declaration.effect}; add workflow ${workflow} again`,
    );
  const gained = declaration.through?.find((each) => !through.includes(each));
  if (gained) return refuse(`${tool} can now ${gained}, which was not approved; add workflow ${workflow} again`);
  const freed = Object.keys(reach).find((argument) => !declaration.reach.includes(argument));
  if (freed) return refuse(`${tool} no longer says that ${freed} is what it acts on; add workflow ${workflow} again`);
  const given = declaration.reach.map((argument) => [argument, valuesOf(tool, argument, input[argument])] as const);
  const actual = withDefaults(tool, Object.fromEntries(given.filter(([, values]) => values.length > 0)));
  for (const argument of declaration.reach) {
    // An expression that gives nothing must not get the tool's default in place of an approved value.
    const isDefaulted = reach[argument] && tool !== HTTP_TOOL && !Array.isArray(input[argument]);
    const values = actual[argument] ?? (isDefaulted ? [""] : []);
    const stray = values.find(
      (value) => !reach[argument]?.some((pattern) => holdsValue(tool, argument, pattern, value)),
    );
    if (stray === undefined) continue;
    const shown = JSON.stringify(stray.replace(/\?.*/s, "").slice(0, QUOTED_LENGTH));
    const { text } = askOf(permission as ToolPermission);
    return refuse(`the ${argument} ${shown} is outside what this step of workflow ${workflow} asked for (${text})`);
  }
  return undefined;
}

function requestRights({
  method = [],
  connection = [],
  path = [],
  url = [],
}: Reach): Pick<Principal, "rights" | "hostPaths"> {
  const rules = (paths: readonly string[]): string[] =>
    method.flatMap((verb) => paths.map((each) => `${verb} ${each}`));
  const urls = url.flatMap((pattern) => splitUrl(pattern) ?? []);
  return {
    rights: {
      connections: connection.map((name) => ({ name, allow: rules(path) })),
      hosts: urls.map(({ host, port }) => `${host}:${port}`),
    },
    hostPaths: urls.map((each) => ({ host: `${each.host}:${each.port}`, allow: rules([each.path]) })),
  };
}

/** A reach argument gives the right of the same name. A model is CONNECTION/MODEL. */
function namedRights(
  tool: string,
  { connection = [], model, workflow = [], agent = [], members = [] }: Reach,
): Principal["rights"] {
  const providers = model?.map((name) => (name.includes("/") ? name.slice(0, name.indexOf("/")) : "*")) ?? [];
  return {
    tools: [tool],
    connections: [...connection, ...providers],
    models: model && [...model],
    workflows: [...workflow],
    agents: [...agent, ...members],
  };
}
