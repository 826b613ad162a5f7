import type { ReactNode } from "react";
import { useParams } from "react-router";
import type { Tool } from "../../client/index.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { api } from "../data/api.ts";
import { useAction } from "../data/hooks.ts";
import { useModule } from "../data/queries.ts";
import { useMay } from "../data/session.ts";
import { SchemaForm } from "../forms/form.tsx";
import { EffectBadge } from "../ui/badge.tsx";
import { Button } from "../ui/button.tsx";
import { Json } from "../ui/code.tsx";
import { formatMs } from "../ui/format.ts";
import { Page, Section } from "../ui/page.tsx";
import { Empty, ErrorNotice, Loaded, Notice } from "../ui/states.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";

const TABS = { try: "Try it", schema: "Schema" };

export default function ToolPage(): ReactNode {
  const params = useParams() as { name: string; tool: string };
  const name = `${params.name}.${params.tool}`;
  const module = useModule(params.name);
  const tool = module.data?.tools.find((each) => each.name === name);
  const mayCall = useMay()("tools", name);
  const tab = useTab(TABS);
  return (
    <Page
      title={name}
      parent={{ label: params.name, to: `/modules/${params.name}` }}
      badges={tool && <EffectBadge of={tool.effect} />}
      description={tool?.description}
    >
      {tool?.operation && (
        <p>
          It sends <code>{tool.operation}</code> on the connection {module.data?.source?.connection}.
        </p>
      )}
      <Loaded from={module}>
        {({ problem }) => {
          if (!tool) return <Empty title="The module offers no such tool now">{problem}</Empty>;
          if (!mayCall) return mayCall === false && <Schemas of={tool} />;
          return (
            <>
              <Tabs label="About the tool" tabs={TABS} />
              {tab === "try" ? <CallForm key={name} tool={tool} /> : <Schemas of={tool} />}
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

function Schemas({ of: { input, output } }: { of: Tool }): ReactNode {
  return (
    <div className="columns">
      <Section title="What it takes">
        <Json value={input} />
      </Section>
      <Section title="What it gives">
        <Json value={output} />
      </Section>
    </div>
  );
}

function CallForm({ tool: { name, effect, input } }: { tool: Tool }): ReactNode {
  const call = useAction(async (values: JsonObject) => {
    const began = performance.now();
    return { reply: await api.tools.call(name, values), tookMs: performance.now() - began };
  });
  return (
    <div className="columns">
      <Section title="Arguments">
        <SchemaForm schema={input} onSubmit={(values) => call.mutate(values)}>
          {effect !== "read" && <Notice tone="warn">This is a real call, made with your rights.</Notice>}
          <div>
            <Button type="submit" kind="primary" busy={call.isPending}>
              Call
            </Button>
          </div>
        </SchemaForm>
      </Section>
      <div className="reply">
        <Section title="Reply">
          <p role="status" className="muted">
            {call.isIdle && "It shows here once you have called."}
            {call.isPending && "Calling…"}
            {call.data && `Answered in ${formatMs(call.data.tookMs)}.`}
          </p>
          <ErrorNotice error={call.error} />
          {call.data && <Json value={call.data.reply} copy />}
        </Section>
      </div>
    </div>
  );
}
