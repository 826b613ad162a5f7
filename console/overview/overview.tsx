import type { ReactNode } from "react";
import { LogTable } from "../logs/log-table.tsx";
import { Page } from "../ui/page.tsx";

export default function Overview(): ReactNode {
  return (
    <Page title="Overview">
      <LogTable query={{}} />
    </Page>
  );
}
