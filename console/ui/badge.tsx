import type { ReactNode } from "react";
import type { Effect } from "../../proto/module/declaration.ts";

export type Tone = "good" | "bad" | "warn" | "busy" | "neutral";

const STATUSES: Readonly<Record<Exclude<Tone, "neutral">, readonly string[]>> = {
  good: ["active", "allowed", "approved", "done", "healthy", "ready", "succeeded"],
  bad: ["denied", "error", "failed", "invalid", "refused", "rejected", "unavailable"],
  warn: ["held", "limited", "outcome_unknown", "pending", "reported", "unapproved", "waiting", "warn"],
  busy: ["running", "simulated", "starting"],
};

export function toneOf(status: string): Tone {
  return (Object.entries(STATUSES).find(([, statuses]) => statuses.includes(status))?.[0] ?? "neutral") as Tone;
}

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }): ReactNode {
  return <span className={`badge ${tone}`}>{children}</span>;
}

/** Any status that the API gives, in its colour. */
export function Status({ of }: { of: string }): ReactNode {
  return <Badge tone={toneOf(of)}>{of.replaceAll("_", " ")}</Badge>;
}

const EFFECT_BADGES = {
  read: ["neutral", "only reads"],
  write: ["busy", "changes data"],
  external: ["warn", "acts outside"],
} as const;

export function EffectBadge({ of }: { of: Effect }): ReactNode {
  const [tone, words] = EFFECT_BADGES[of];
  return <Badge tone={tone}>{words}</Badge>;
}
