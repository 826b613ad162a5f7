import type { ComponentType } from "react";
import type { RouteObject } from "react-router";
import { Broken, NotFound } from "./frame/dead-ends.tsx";
import { Frame } from "./frame/frame.tsx";

/** A page is its file's default export, and is fetched when it is first visited. */
function page(path: string, load: () => Promise<{ default: ComponentType }>): RouteObject {
  return { path, lazy: async () => ({ Component: (await load()).default }) };
}

const pages: RouteObject[] = [
  page("", () => import("./overview/overview.tsx")),

  { path: "*", Component: NotFound },
];

export const routes: RouteObject[] = [
  {
    ErrorBoundary: Broken,
    HydrateFallback: () => null,
    children: [
      page("sign-in", () => import("./sign-in/sign-in.tsx")),
      { Component: Frame, children: [{ ErrorBoundary: Broken, children: pages }] },
    ],
  },
];
