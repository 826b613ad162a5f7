import type { ReactNode } from "react";
import type { Effect } from "../../proto/module/declaration.ts";
import { Badge } from "./badge.tsx";

const LOOKS = {
  read: ["neutral", "only reads"],
  write: ["busy", "changes data"],
  external: ["warn", "acts outside"],
} as const;

export function EffectBadge({ of }: { of: Effect }): ReactNode {
  const [tone, words] = LOOKS[of];
  return <Badge tone={tone}>{words}</Badge>;
}
