import type { ReactNode } from "react";
import { api } from "../data/api.ts";
import { useMay } from "../data/rights.ts";
import type { ButtonKind } from "../ui/button.tsx";
import { ActionButton } from "../ui/dialog.tsx";

interface ToolButtonProps {
  readonly tool: string;
  /** The arguments beside those that are typed. */
  readonly given?: object;
  /** What an empty field stands for. */
  readonly blank?: object;
  readonly label: string;
  readonly kind?: ButtonKind;
  /** Fields, each named as an argument. */
  readonly children: ReactNode;
}

/** Calls a tool with what is typed in its dialog. Nothing, for someone who lacks the tool. */
export function ToolButton({ tool, given, blank, ...rest }: ToolButtonProps): ReactNode {
  const act = (typed: object): Promise<unknown> => api.tools.call(tool, { ...blank, ...typed, ...given });
  return useMay()("tools", tool) && <ActionButton {...rest} title={rest.label} confirm="Save" act={act} />;
}
