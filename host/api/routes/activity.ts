import { Activity, ActivityQuery } from "../../../proto/telemetry/activity.ts";
import type { ActivityRecorder } from "../../observability/activity/activity.ts";
import { type Route, route } from "../route.ts";

export function activityRoutes(recorder: ActivityRecorder): Route[] {
  return [
    route({
      id: "activity",
      method: "GET",
      path: "/activity",
      summary: "Chart requests, errors, refusals, latency and model spend over time",
      needs: "person",
      query: ActivityQuery,
      reply: Activity,
      answer: ({ query: { range = "1h" }, scope }) => recorder.read(range, scope),
    }),
  ];
}
