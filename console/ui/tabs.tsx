import type { ReactNode } from "react";
import { Link } from "react-router";
import { useFilters } from "../data/hooks.ts";

/** The URL's `?tab=`, or else the first of `tabs`. */
export function useTab<Name extends string>(tabs: Readonly<Record<Name, unknown>>): Name {
  const [{ tab }] = useFilters();
  const names = Object.keys(tabs) as Name[];
  return names.find((name) => name === tab) ?? (names[0] as Name);
}

/** `tabs` holds each label by its name in the URL. */
export function Tabs({ label, tabs }: { label: string; tabs: Readonly<Record<string, ReactNode>> }): ReactNode {
  const current = useTab(tabs);
  return (
    <nav className="tabs" aria-label={label}>
      {Object.entries(tabs).map(([name, text], index) => (
        <Link key={name} to={index ? `?tab=${name}` : "?"} preventScrollReset aria-current={name === current && "page"}>
          {text}
        </Link>
      ))}
    </nav>
  );
}
