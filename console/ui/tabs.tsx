import type { ReactNode } from "react";
import { Link } from "react-router";
import { type Params, searchOf, useFilters } from "../data/hooks.ts";

/** The URL's `?tab=`, or else the first of `tabs`. */
export function useTab<Name extends string>(tabs: Readonly<Record<Name, unknown>>): Name {
  const [{ tab }] = useFilters();
  const names = Object.keys(tabs) as Name[];
  return names.find((name) => name === tab) ?? (names[0] as Name);
}

interface TabsProps {
  readonly label: string;
  /** Each label, by its name in the URL. */
  readonly tabs: Readonly<Record<string, ReactNode>>;
  /** Filters that are kept when the tab changes. */
  readonly keep?: Params;
}

export function Tabs({ label, tabs, keep }: TabsProps): ReactNode {
  const current = useTab(tabs);
  return (
    <nav className="tabs" aria-label={label}>
      {Object.entries(tabs).map(([name, text], index) => (
        <Link
          key={name}
          to={`?${searchOf({ ...keep, tab: index ? name : undefined })}`}
          preventScrollReset
          aria-current={name === current && "page"}
        >
          {text}
        </Link>
      ))}
    </nav>
  );
}
