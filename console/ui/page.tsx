import { Fragment, type ReactNode } from "react";
import { Link } from "react-router";

interface PageProps {
  readonly title: string;
  /** The list that this page belongs to. */
  readonly parent?: { readonly label: string; readonly to: string };
  readonly badges?: ReactNode;
  readonly description?: ReactNode;
  readonly actions?: ReactNode;
  readonly children?: ReactNode;
}

export function Page({ title, parent, badges, description, actions, children }: PageProps): ReactNode {
  return (
    <div className="page">
      <title>{`${title} · pcx`}</title>
      <div className="heading">
        <div>
          {parent && (
            <Link className="parent" to={parent.to}>
              {parent.label}
            </Link>
          )}
          <div className="row">
            <h1>{title}</h1>
            {badges}
          </div>
          {description && <p className="muted">{description}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

type SectionProps = Pick<PageProps, "title" | "description" | "actions" | "children">;

export function Section({ title, description, actions, children }: SectionProps): ReactNode {
  return (
    <section className="stack">
      <div className="heading">
        <div>
          <h2>{title}</h2>
          {description && <p className="muted">{description}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </section>
  );
}

/** Labelled values. One that is undefined, null, false or empty is left out. */
export function Facts({ of }: { of: Readonly<Record<string, ReactNode>> }): ReactNode {
  const known = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <dl className="facts">
      {known.map(([label, value]) => (
        <Fragment key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}
