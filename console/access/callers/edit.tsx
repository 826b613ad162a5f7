import type { ReactNode } from "react";
import { api } from "../../data/api.ts";
import { EditPage } from "../standing.tsx";
import { CallerForm } from "./form.tsx";

export default function EditCaller(): ReactNode {
  return (
    <EditPage kind="caller" get={api.callers.get}>
      {(caller) => <CallerForm stored={caller} />}
    </EditPage>
  );
}
