import type { ReactNode } from "react";
import { api } from "../../data/api.ts";
import { EditPage } from "../standing.tsx";
import { ConnectionForm } from "./form.tsx";
import { KINDS, kindOf } from "./kinds.ts";

export default function EditConnection(): ReactNode {
  return (
    <EditPage kind="connection" get={api.connections.get}>
      {(connection) => <ConnectionForm kind={KINDS[kindOf(connection)]} stored={connection} />}
    </EditPage>
  );
}
