import { type CelValue, celEnv, isCelError } from "@bufbuild/cel";
import { strings } from "@bufbuild/cel/ext";

const { funcs } = celEnv({ funcs: strings });

/** Calls one of the library's own functions, for ours to build on. Throws what it fails with. */
export function callStandard<Result extends CelValue>(name: string, args: CelValue[], target?: CelValue): Result {
  const result = funcs.find(name)?.call(0, target, args);
  if (result === undefined) throw new Error(`${name} takes no such arguments`);
  if (isCelError(result)) throw new Error(result.message);
  return result as Result;
}
