import type { ComponentType } from "react";
import type { RouteObject } from "react-router";
import { ErrorPage, NotFound } from "./shell/error-pages.tsx";
import { Shell } from "./shell/shell.tsx";

/** A page's code is fetched on its first visit. */
function page(path: string, load: () => Promise<{ default: ComponentType }>): RouteObject {
  return { path, lazy: async () => ({ Component: (await load()).default }) };
}

const pages: RouteObject[] = [
  page("", () => import("./overview/overview.tsx")),
  page("traffic", () => import("./traffic/traffic.tsx")),
  page("traffic/:id", () => import("./traffic/request.tsx")),
  page("spend", () => import("./spend/spend.tsx")),
  // `_new` cannot clash with a name, since no name starts with an underscore.
  page("connections", () => import("./access/connections/list.tsx")),
  page("connections/_new", () =>
    import("./access/connections/form.tsx").then((form) => ({ default: form.NewConnectionPage })),
  ),
  page("connections/_ca", () => import("./access/connections/ca.tsx")),
  page("connections/_login", () => import("./access/connections/login.tsx")),
  page("connections/:name", () => import("./access/connections/connection.tsx")),
  page("connections/:name/edit", () =>
    import("./access/connections/form.tsx").then((form) => ({ default: form.EditConnectionPage })),
  ),
  page("callers", () => import("./access/callers/list.tsx")),
  page("callers/_new", () => import("./access/callers/form.tsx").then((form) => ({ default: form.NewCallerPage }))),
  page("callers/:name", () => import("./access/callers/caller.tsx")),
  page("callers/:name/edit", () =>
    import("./access/callers/form.tsx").then((form) => ({ default: form.EditCallerPage })),
  ),
  page("audit", () => import("./audit/audit.tsx")),
  page("audit/:sequence", () => import("./audit/commit.tsx")),

  page("board", () => import("./board/board.tsx")),
  page("board/:board", () => import("./board/tasks.tsx")),
  page("board/:board/:task", () => import("./board/task.tsx")),
  page("approvals/:id", () => import("./approvals/approval.tsx")),
  page("workflows", () => import("./workflows/workflows.tsx")),
  page("workflows/:name", () => import("./workflows/workflow.tsx")),
  page("runs/:id", () => import("./runs/run.tsx")),
  page("modules", () => import("./modules/modules.tsx")),
  page("modules/:name", () => import("./modules/module.tsx")),
  page("modules/:name/tools/:tool", () => import("./modules/tool.tsx")),
  page("agents", () => import("./agents/agents.tsx")),
  page("agents/:name", () => import("./agents/agent.tsx")),
  page("agents/:name/:conversation", () => import("./agents/conversation.tsx")),
  { path: "*", Component: NotFound },
];

export const routes: RouteObject[] = [
  {
    ErrorBoundary: ErrorPage,
    HydrateFallback: () => null,
    children: [
      page("sign-in", () => import("./sign-in/sign-in.tsx")),
      { Component: Shell, children: [{ ErrorBoundary: ErrorPage, children: pages }] },
    ],
  },
];
