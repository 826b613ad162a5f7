import type { CallerSpec } from "./caller.ts";
import type { Named } from "./documents.ts";
import type { Question } from "./explanation.ts";

/** What a host asks of a gateway over the mesh. The answer is an `Explanation`. */
export interface ExplainRequest extends Omit<Question, "caller"> {
  readonly caller: Named & CallerSpec;
}
