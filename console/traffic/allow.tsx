import type { ReactNode } from "react";
import { Link } from "react-router";
import type { LogRecord } from "../../proto/api/admin.ts";
import { hasCode } from "../../proto/failure.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Code } from "../ui/code.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { Section } from "../ui/page.tsx";
import { Loaded, Notice } from "../ui/states.tsx";
import { asYaml, narrowestRule, type Widening } from "./narrowest-rule.ts";

const LISTS: Record<Widening["key"], string> = {
  connections: "connections",
  allow: "allowed requests",
  hosts: "hosts",
  models: "models",
  private: "inside addresses",
  tools: "tools",
};

async function ifExists<View>(
  name: string | undefined,
  get: (name: string) => Promise<View>,
): Promise<View | undefined> {
  if (name === undefined) return undefined;
  return get(name).catch((error: unknown) => (hasCode(error, "not_found") ? undefined : Promise.reject(error)));
}

async function wideningFor(record: LogRecord): Promise<Widening | null> {
  // What a workflow, an agent or a module is refused is not its caller's to gain.
  const isCallersOwn = record.tokenId !== undefined && record.sender === undefined;
  const [caller, connection] = await Promise.all([
    ifExists(isCallersOwn ? record.caller : undefined, api.callers.get),
    ifExists(record.connection, api.connections.get),
  ]);
  return narrowestRule(record, caller, connection) ?? null;
}

/** For an admin: the narrowest rule that would let a refused request pass. */
export function Allow({ refusal }: { refusal: LogRecord }): ReactNode {
  const read = useRead(["widening", refusal], () => wideningFor(refusal));
  return <Loaded from={read}>{(widening) => widening && <Offer of={widening} />}</Loaded>;
}

function Offer({ of: widening }: { of: Widening }): ReactNode {
  const { kind, of, key, line, value } = widening;
  const rule = <code>{line}</code>;
  const list = (
    <>
      the {LISTS[key]} of {kind} <Link to={`/${kind}s/${of.name}`}>{of.name}</Link>
    </>
  );
  if (!value) {
    return (
      <Notice tone="good">
        {rule} is now among {list}. If another rule refuses the next request, its page offers that one.
      </Notice>
    );
  }
  const effect = (
    <p>
      Add {rule} to {list}. {kind === "connection" && "It holds for every caller that has this connection."}
    </p>
  );
  const apply = of.owner === "api" && (
    <ActionButton
      label="Add this rule"
      kind="primary"
      title={`Widen ${kind} ${of.name}?`}
      confirm="Add"
      revision={of.revision}
      act={() => api[`${kind}s`].update(of.name, { [key]: value }, { ifRevision: of.revision })}
    >
      {effect}
    </ActionButton>
  );
  return (
    <Section title="The narrowest rule that would allow it" actions={apply}>
      {effect}
      <p className="muted">
        {of.owner === "file" ? "Only pcx.yaml can change it. There, the key becomes:" : "As pcx.yaml would have it:"}
      </p>
      <Code copy text={asYaml(widening)} />
    </Section>
  );
}
