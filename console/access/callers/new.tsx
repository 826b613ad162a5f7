import type { ReactNode } from "react";
import { Page } from "../../ui/page.tsx";
import { AdminsOnly } from "../standing.tsx";
import { CallerForm } from "./form.tsx";

export default function NewCaller(): ReactNode {
  return (
    <Page
      title="Create a caller"
      parent={{ label: "Callers", to: "/callers" }}
      description="It may use only what is listed."
    >
      <AdminsOnly>
        <CallerForm />
      </AdminsOnly>
    </Page>
  );
}
