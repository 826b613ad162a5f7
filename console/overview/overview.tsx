import "./overview.css";
import type { ReactNode } from "react";
import type { ActivityRange } from "../../proto/telemetry/activity.ts";
import { useFilters } from "../data/hooks.ts";
import { Page } from "../ui/page.tsx";
import { SelectFilter } from "../ui/paging.tsx";
import { ActivityCharts } from "./activity.tsx";
import { FirstSteps } from "./first-steps.tsx";
import { Fleet } from "./fleet.tsx";

const RANGES = { "5m": "Last 5 minutes", "": "Last hour", "24h": "Last day" };

export default function Overview(): ReactNode {
  const [{ range = "1h" }] = useFilters();
  return (
    <Page title="Overview" actions={<SelectFilter name="range" label="Time" options={RANGES} />}>
      <FirstSteps />
      <ActivityCharts range={range as ActivityRange} />
      <Fleet />
    </Page>
  );
}
