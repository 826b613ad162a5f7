import "./spend.css";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { exactDollars } from "../../proto/models/money.ts";
import type { BudgetQuery, BudgetUse } from "../../proto/models/usage.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";
import { Badge } from "../ui/badge.tsx";
import { formatWhole } from "../ui/format.ts";
import { Section } from "../ui/page.tsx";
import { ErrorNotice } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";

/** The share at which `budget.low` is published. */
const LOW = 0.8;
const MAX_SHOWN = 60;

function shareOf({ spent, limit }: BudgetUse): number {
  return spent >= limit ? 1 : spent / limit;
}

/** Fullest first. It shows nothing where there is no budget. */
export function Budgets({ of, actions }: { of: BudgetQuery; actions?: ReactNode }): ReactNode {
  const { data = [], error } = useRead(["budgets", of], () => api.budgets(of));
  if (data.length === 0) return <ErrorNotice error={error} />;
  return (
    <Section
      title="Budgets"
      description="Once one is spent, model calls are refused until it renews."
      actions={actions}
    >
      <ErrorNotice error={error} />
      <ul className="budgets">
        {data
          .toSorted((one, other) => shareOf(other) - shareOf(one))
          .slice(0, MAX_SHOWN)
          .map((use, index) => (
            <Budget key={index} of={use} />
          ))}
      </ul>
      {data.length > MAX_SHOWN && (
        <p className="muted">
          These are the fullest {MAX_SHOWN} of {formatWhole(data.length)}. Filter by a name for the others.
        </p>
      )}
    </Section>
  );
}

function Budget({ of }: { of: BudgetUse }): ReactNode {
  const { kind, name, per, unit, limit, spent, renewsAt } = of;
  const share = shareOf(of);
  const tone = share === 1 ? "bad" : share >= LOW ? "warn" : "neutral";
  const format = unit === "usd" ? exactDollars : formatWhole;
  // Rounded down, so that only a budget that refuses reads as full.
  const percent = share > 0 && share < 0.01 ? "under 1%" : `${Math.floor(share * 100 + 1e-9)}%`;
  return (
    <li className={`card ${tone}`}>
      <div className="row">
        <Link to={`/${kind}s/${encodeURIComponent(name)}`}>{`${kind} ${name}`}</Link>
        <Badge tone={tone}>{share === 1 ? "spent" : `${percent} used`}</Badge>
      </div>
      <div>
        <strong>{format(spent)}</strong> of {format(limit)} {unit === "tokens" && "tokens "}per {per}
      </div>
      <div className="meter">
        <div style={{ width: `${share * 100}%` }} />
      </div>
      <small>
        Renews <Time at={renewsAt} /> (<Time at={renewsAt} as="clock" />)
      </small>
    </li>
  );
}
