import { hasSpareDescriptors } from "../../platform/descriptors.ts";
import { PcxError } from "../../proto/failure.ts";

const CANNOT_LOAD = "pcx has too few file descriptors free to load the code for this; try again, or raise `ulimit -n`";

/** Calls `load` once, when first asked. Node remembers a failed `import()`, so none is tried while descriptors are short. */
export function onFirstUse<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () => {
    if (!loading && !hasSpareDescriptors()) return Promise.reject(new PcxError("overloaded", CANNOT_LOAD));
    loading ??= load();
    return loading;
  };
}
