import type { UseQueryResult } from "@tanstack/react-query";
import type { ModuleInfo } from "../../client/index.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";

export function useModule(name: string): UseQueryResult<ModuleInfo> {
  return useRead(["module", name], () => api.modules.get(name));
}
