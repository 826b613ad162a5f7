import type { ReactNode } from "react";
import { Link, useLocation } from "react-router";
import { send, workspaceRoot } from "../data/api.ts";
import { useAction } from "../data/hooks.ts";
import { useSession } from "../data/session.ts";
import { Button } from "../ui/button.tsx";
import { ErrorNotice } from "../ui/states.tsx";
import logo from "./logo.svg";

/** Each section, with the first path segments of its pages. */
const SECTIONS = {
  Overview: [""],
  Traffic: ["traffic"],
  Spend: ["spend"],
  Board: ["board", "approvals"],
  Workflows: ["workflows", "runs"],
  Modules: ["modules"],
  Agents: ["agents"],
  Connections: ["connections"],
  Callers: ["callers"],
  Audit: ["audit"],
};

export function Header(): ReactNode {
  const { name, role } = useSession();
  const here = useLocation().pathname.split("/")[1] ?? "";
  const home = Object.values(SECTIONS).find((paths) => paths.includes(here))?.[0];
  const signOut = useAction(async () => {
    await send("DELETE", "/session");
    sessionStorage.clear();
    location.assign("/console/sign-in");
  });

  return (
    <header className="top">
      <div className="top-row">
        <Link className="brand" to="/">
          <img src={logo} alt="" width={22} height={22} />
          pcx
        </Link>
        <WorkspaceSwitcher section={home ?? ""} />
        <span className="me">
          {name} <span className="muted minor">{role}</span>
        </span>
        <Button kind="quiet" onClick={() => signOut.mutate()}>
          Sign out
        </Button>
      </div>
      <ErrorNotice error={signOut.error} />
      <nav className="tabs" aria-label="Sections">
        {Object.entries(SECTIONS).map(([label, [path]]) => (
          <Link key={label} to={`/${path}`} aria-current={path === home && "page"}>
            {label}
          </Link>
        ))}
      </nav>
    </header>
  );
}

function WorkspaceSwitcher({ section }: { section: string }): ReactNode {
  const { workspace, workspaces } = useSession();
  const names = new Set([...workspaces, workspace]);
  if (names.size === 1) return <span className="workspace muted">{workspace}</span>;
  const enter = (name: string): void => location.assign(`${workspaceRoot(name)}/${section}`);
  return (
    <select className="workspace" aria-label="Workspace" value={workspace} onChange={(e) => enter(e.target.value)}>
      {[...names].map((name) => (
        <option key={name}>{name}</option>
      ))}
    </select>
  );
}
