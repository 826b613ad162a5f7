import { hasSpareDescriptors } from "../../platform/descriptors.ts";
import { PcxError } from "../../proto/failure.ts";

const CANNOT_LOAD = "pcx has too few file descriptors free to load the code for this; try again, or raise `ulimit -n`";

/** As `lazy`, for code that an open request needs. Waiting would keep its socket, so while descriptors are short it refuses. */
export function onFirstUse<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () => {
    if (!loading && !hasSpareDescriptors()) return Promise.reject(new PcxError("overloaded", CANNOT_LOAD));
    loading ??= load();
    return loading;
  };
}
