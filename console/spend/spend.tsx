import "../overview/overview.css";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { exactDollars } from "../../proto/models/money.ts";
import type { UsageQuery, UsageSum } from "../../proto/models/usage.ts";
import { DIMENSIONS, type Dimension } from "../../proto/models/usage-dimensions.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { searchOf, useAction, useFilters, useRead } from "../data/hooks.ts";
import { Chart, type ChartStyle } from "../overview/chart.tsx";
import { Button } from "../ui/button.tsx";
import { download } from "../ui/download.ts";
import { formatCount, formatDollars, formatWhole } from "../ui/format.ts";
import { Page, Section } from "../ui/page.tsx";
import { SelectFilter, TextFilter } from "../ui/paging.tsx";
import { SlicedTable } from "../ui/sliced-table.tsx";
import { Empty, ErrorNotice, Loaded, Notice } from "../ui/states.tsx";
import type { Column } from "../ui/table.tsx";
import { Tabs, useTab } from "../ui/tabs.tsx";
import { Budgets } from "./budgets.tsx";
import { csvOf } from "./csv.ts";
import { daysIn, type Period, periodsAt } from "./periods.ts";

const TITLES = { caller: "Caller", model: "Model", connection: "Connection", workflow: "Workflow", day: "Day" };
const FILTERS = ["caller", "model", "connection", "workflow"] as const;

function tokensOf({ inputTokens, cachedTokens, cacheWriteTokens, outputTokens }: UsageSum): number {
  return inputTokens + cachedTokens + cacheWriteTokens + outputTokens;
}

function costOf({ cost, unpriced }: UsageSum): string {
  if (cost === null) return "unknown";
  return `${unpriced > 0 ? "at least " : ""}${exactDollars(cost)}`;
}

function useSums(query: UsageQuery, by: string): ReturnType<typeof useRead<UsageSum[]>> {
  return useRead(["usage", query, by], () => api.usage({ ...query, by }));
}

export default function Spend(): ReactNode {
  const [params] = useFilters();
  const periods = periodsAt(new Date());
  const named = params.period ?? "";
  const period = Object.hasOwn(periods, named) ? periods[named] : undefined;
  const filters = Object.fromEntries(FILTERS.map((name) => [name, params[name]]));
  const options = Object.fromEntries(Object.entries(periods).map(([name, { label }]) => [name, label]));
  return (
    <Page title="Spend" description="What model calls cost, in US dollars. Days are in UTC.">
      <div className="filters">
        {FILTERS.map((name) => (
          <TextFilter key={name} name={name} label={TITLES[name]} />
        ))}
        <SelectFilter name="period" label="Time" options={options} />
      </div>
      {period ? <Sums period={period} filters={filters} /> : <Empty title="Choose a time from the list" />}
      <Budgets of={{ caller: params.caller, connection: params.connection }} />
    </Page>
  );
}

function Sums({ period, filters }: { period: Period; filters: UsageQuery }): ReactNode {
  const query = { ...filters, since: period.since, until: period.until };
  const totals = useSums(query, "");
  const days = useSums(query, "day");
  const empty = Object.values(filters).some(Boolean) ? (
    <Empty title="Nothing matches" action={<Link to="?">Clear the filters</Link>}>
      A name must be given whole.
    </Empty>
  ) : (
    <Empty title="No model calls in this time">Calls through a model provider's connection are summed here.</Empty>
  );
  return (
    <Loaded from={totals}>
      {([total]) =>
        total ? (
          <>
            <Loaded from={days}>
              {(sums) => (
                <div className="columns">
                  {MEASURES.map((measure) => (
                    <ByDay key={measure.title} measure={measure} total={total} days={daysIn(period)} sums={sums} />
                  ))}
                </div>
              )}
            </Loaded>
            <Caveats of={total} />
            <Breakdown query={query} />
          </>
        ) : (
          empty
        )
      }
    </Loaded>
  );
}

interface Measure extends ChartStyle {
  readonly title: string;
  plotted(sum: UsageSum): number;
  headline(sum: UsageSum): string;
}

const BARS = { shape: "bars", height: 150, ticks: "days" } as const;
const MEASURES: Measure[] = [
  { ...BARS, title: "Cost", colour: "good", format: formatDollars, plotted: ({ cost }) => cost ?? 0, headline: costOf },
  {
    ...BARS,
    title: "Tokens",
    colour: "accent",
    format: formatCount,
    plotted: tokensOf,
    headline: (sum) => formatWhole(tokensOf(sum)),
  },
];

/** A chart under the total, or under the figure of the day that the pointer is on. */
function ByDay(props: { measure: Measure; total: UsageSum; days: string[]; sums: UsageSum[] }): ReactNode {
  const { measure, total, days, sums } = props;
  const [index, setIndex] = useState<number>();
  const byDay = new Map(sums.map((sum) => [sum.day, sum]));
  const day = index === undefined ? undefined : days[index];
  const shown = day ? byDay.get(day) : total;
  return (
    <div className="card tile">
      <h2>
        {measure.title} <span>{day}</span>
      </h2>
      <p>
        <strong>{shown ? measure.headline(shown) : measure.format(0)}</strong>{" "}
        <small>
          {formatWhole(shown?.calls ?? 0)} {shown?.calls === 1 ? "call" : "calls"}
        </small>
      </p>
      <Chart
        style={measure}
        label={`${measure.title} by day`}
        seconds={days.map((each) => Date.parse(each) / SECOND)}
        values={days.map((each) => byDay.get(each)).map((sum) => (sum ? measure.plotted(sum) : 0))}
        onPoint={setIndex}
      />
    </div>
  );
}

function Caveats({ of: { calls, unpriced, estimated } }: { of: UsageSum }): ReactNode {
  const share = (count: number): string => `${formatWhole(count)} of ${formatWhole(calls)} calls`;
  const caveats = [
    unpriced > 0 && `The cost of ${share(unpriced)} is unknown, in whole or in part. Add prices to their connections.`,
    estimated > 0 && `The tokens of ${share(estimated)} are estimates, since the provider gave no final count.`,
  ].filter(Boolean);
  return caveats.length > 0 && <Notice tone="warn">{caveats.join("\n")}</Notice>;
}

function count(title: string, of: (sum: UsageSum) => number): Column<UsageSum> {
  return { title, shape: "number", minor: true, cell: (sum) => formatWhole(of(sum)) };
}

const FIGURES: Column<UsageSum>[] = [
  count("Calls", ({ calls }) => calls),
  count("Failed", ({ failed }) => failed),
  count("Input", ({ inputTokens }) => inputTokens),
  count("Cache read", ({ cachedTokens }) => cachedTokens),
  count("Cache write", ({ cacheWriteTokens }) => cacheWriteTokens),
  count("Output", ({ outputTokens }) => outputTokens),
  { ...count("Tokens", tokensOf), minor: false },
  { title: "Cost", shape: "number", cell: costOf },
];

/** Days are newest first, and all else is dearest first. */
function sorted(sums: UsageSum[], by: Dimension): UsageSum[] {
  if (by === "day") return sums.toReversed();
  return sums.toSorted((one, other) => (other.cost ?? 0) - (one.cost ?? 0) || tokensOf(other) - tokensOf(one));
}

function Breakdown({ query }: { query: UsageQuery }): ReactNode {
  const [{ cursor: _, ...params }] = useFilters();
  const by = useTab(TITLES);
  const read = useSums(query, by);
  const save = useAction(async (names: readonly Dimension[]) => {
    const sums = await api.usage({ ...query, by: names.join() });
    const name = `pcx-spend-${sums[0]?.workspace ?? "none"}-${query.since}-to-${query.until}`;
    const [only] = names.length === 1 ? names : [];
    download(`${name}${only ? `-by-${only}` : ""}.csv`, "text/csv", csvOf(only ? sorted(sums, only) : sums, names));
  });
  function nameOf({ [by]: name }: UsageSum): ReactNode {
    if (name === undefined) return <span className="muted">No workflow</span>;
    if (by === "day" || params[by]) return name;
    // A row leads to its own spend, split by the next thing that is not yet chosen.
    const tab = FILTERS.find((each) => each !== by && !params[each]) ?? "day";
    return (
      <Link className="row-link" title={name} to={`?${searchOf({ ...params, [by]: name, tab })}`}>
        {name}
      </Link>
    );
  }
  const downloads = (
    <>
      <Button busy={save.isPending} onClick={() => save.mutate([by])}>
        CSV of this table
      </Button>
      <Button busy={save.isPending} onClick={() => save.mutate(DIMENSIONS)}>
        CSV in full detail
      </Button>
    </>
  );
  return (
    <Section title="Breakdown" actions={downloads}>
      <ErrorNotice error={save.error} />
      <Tabs label="Sum by" tabs={TITLES} keep={params} />
      <Loaded from={read}>
        {(sums) => (
          <SlicedTable
            label={`Spend by ${by}`}
            columns={[{ title: TITLES[by], shape: "fill", cell: nameOf }, ...FIGURES]}
            rows={sorted(sums, by)}
            keyOf={(sum) => sum[by] ?? ""}
          />
        )}
      </Loaded>
    </Section>
  );
}
