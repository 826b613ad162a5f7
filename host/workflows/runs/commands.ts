/** A command for the host that drives a run. Each is idempotent. */
import type { Failure } from "../../../proto/failure.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import type { Verdict } from "../../core/approvals/requests.ts";
import type { RunHead } from "./state.ts";

export type RunCommand = { readonly run: string } & (
  | {
      readonly do: "start";
      readonly head: RunHead;
      readonly inputs: Json;
      readonly trigger: Json;
      /** From a parent: how often it has been resumed. A child that has failed is resumed with it. */
      readonly round?: number;
    }
  | { readonly do: "cancel"; readonly by: string; readonly onlyIfHeld?: boolean }
  | { readonly do: "release" }
  /** The question of a held request has its answer. */
  | { readonly do: "wake"; readonly approval: string }
  | {
      readonly do: "resume";
      readonly id: string;
      readonly by: string;
      readonly outputs: JsonObject;
      readonly round?: number;
    }
  | { readonly do: "signal"; readonly id: string; readonly name: string; readonly payload: Json; readonly by: string }
  | {
      readonly do: "answer";
      readonly step: string;
      readonly status: "approved" | "rejected";
      readonly verdict: Verdict;
    }
  | {
      readonly do: "childEnded";
      readonly step: string;
      readonly child: string;
      readonly round: number;
      readonly outputs: Json;
      readonly error?: Failure | undefined;
    }
);

export type CommandTo<Action extends RunCommand["do"]> = Extract<RunCommand, { do: Action }>;
