/** What a person reads before a version serves. */
import type { Ask } from "../../../proto/api/approvals.ts";
import type { VersionDocument } from "../../../proto/api/custom-modules.ts";
import { type Declaration, Effect, shortName } from "../../../proto/module/declaration.ts";
import type { ApprovalRequest } from "../approvals/requests.ts";
import { type NewModuleVersion, packagesOf, subjectOf } from "./custom-versions.ts";

const LANGUAGES = { deno: "TypeScript", python: "Python" } as const;

/** Its hash covers the code, the declaration and every archive, through `source`. */
export function requestFor(candidate: NewModuleVersion, { tools, events }: Declaration): ApprovalRequest {
  const { version, source, tests, uses, connections = [], dirs = [] } = candidate;
  const asks: Ask[] = [
    { text: `run its ${LANGUAGES[source.runtime]} code of version ${version}, package ${source.custom.slice(0, 12)}` },
    ...(tests === "none" ? [{ text: "run although it has no tests" }] : []),
    ...tools.map(({ name, effect }) => ({ text: `offer the tool ${candidate.name}.${name}`, effect })),
    ...events.map(({ name }) => ({ text: `publish the event ${candidate.name}.${name}` })),
    ...reachOf(candidate),
    ...packagesOf(candidate).map((each) => ({ text: `load the package ${each}` })),
  ];
  const offered = tools.map(({ name, effect, reach }) => ({ name, effect, reach }));
  return { ...subjectOf(candidate), asks, detail: { version, source, tests, tools: offered, uses, connections, dirs } };
}

/** All that it can touch beyond its own process, one thing to an ask. */
export function reachOf({
  uses,
  connections = [],
  dirs = [],
}: Pick<VersionDocument, "uses" | "connections" | "dirs">): Ask[] {
  const requests = connections.flatMap((each) =>
    typeof each === "string"
      ? `send any request on the connection ${each}`
      : each.allow.map((rule) => `send ${rule} on the connection ${each.name}`),
  );
  return [
    ...uses.map((used) => ({ text: `call the tools of ${shortName(used)}` })),
    ...requests.map((text) => ({ text, effect: Effect.EXTERNAL })),
    ...dirs.map((dir) => ({ text: `reach the directory ${dir}` })),
  ];
}
