import "./overview.css";
import type { ReactNode } from "react";
import { Page } from "../ui/page.tsx";
import { FirstSteps } from "./first-steps.tsx";
import { Fleet } from "./fleet.tsx";

export default function Overview(): ReactNode {
  return (
    <Page title="Overview">
      <FirstSteps />
      <Fleet />
    </Page>
  );
}
