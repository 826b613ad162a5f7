import { hasRight } from "../../access/name-rules.ts";
import { api } from "./api.ts";
import { useRead } from "./hooks.ts";

/** Whether the person's rights name a tool, workflow or agent. It is undefined until they have been read. */
export function useMay(): (list: "tools" | "workflows" | "agents", name: string) => boolean | undefined {
  const rights = useRead(["whoami"], () => api.whoami()).data?.rights;
  return (list, name) => rights && hasRight(rights, list, name);
}
