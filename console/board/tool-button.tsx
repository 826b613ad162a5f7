import type { ReactNode } from "react";
import { api } from "../data/api.ts";
import { useMay } from "../data/session.ts";
import type { ButtonKind } from "../ui/button.tsx";
import { ActionButton } from "../ui/dialog.tsx";

interface ToolButtonProps {
  readonly tool: string;
  /** Fixed arguments, sent along with those that are typed. */
  readonly given?: object;
  readonly label: string;
  readonly kind?: ButtonKind;
  /** The controls, each named after an argument of the tool. */
  readonly children: ReactNode;
}

/** Calls a tool with what is typed in its dialog. It is hidden from anyone who lacks the tool. */
export function ToolButton({ tool, given, ...rest }: ToolButtonProps): ReactNode {
  const act = (typed: object): Promise<unknown> => api.tools.call(tool, { ...typed, ...given });
  return useMay()("tools", tool) && <ActionButton {...rest} title={rest.label} confirm="Save" act={act} />;
}
