import type { Installed, Review, Tested } from "../proto/api/custom-modules.ts";
import type { NamesQuery } from "../proto/api/paging.ts";
import type { ModuleInfo, SettingsPatch } from "../proto/api/tools.ts";
import type { Transport } from "./transport.ts";

/** A granted directory and a path below it; text and base64 by path; or a gzipped tar in base64. */
type ModuleFolder =
  | { readonly dir: string; readonly path?: string }
  | { readonly files: Readonly<Record<string, string>>; readonly binaryFiles?: Readonly<Record<string, string>> }
  | { readonly package: string };

interface InstallOptions {
  onProgress?(message: string): void;
}

/** All but `list`, `get` and `saveSettings` are for custom modules. A `number` counts a module's installs. */
export interface Modules {
  list(query?: NamesQuery): Promise<ModuleInfo[]>;
  get(name: string): Promise<ModuleInfo>;
  /** Those given replace the stored ones, and null removes one. */
  saveSettings(name: string, settings: SettingsPatch): Promise<ModuleInfo>;
  install(folder: ModuleFolder, options?: InstallOptions): Promise<Installed>;
  test(folder: ModuleFolder, options?: InstallOptions): Promise<Tested>;
  review(name: string, options?: { number?: number | undefined }): Promise<Review>;
  rollback(name: string, options?: { number?: number | undefined }): Promise<ModuleInfo>;
  disable(name: string): Promise<ModuleInfo>;
  enable(name: string): Promise<ModuleInfo>;
  delete(name: string): Promise<void>;
}

export function modulesOver({ send, list, follow }: Transport): Modules {
  const pathOf = (name: string): string => `/modules/${encodeURIComponent(name)}`;

  function submit<Result>(path: string, body: ModuleFolder, options: InstallOptions = {}): Promise<Result> {
    const ifLost = "the host was lost midway; send the module again, which does no harm";
    return follow<Result, string>(path, { body }, { onProgress: (message) => options.onProgress?.(message), ifLost });
  }

  return {
    list: (query) => list("/modules", query),
    saveSettings: (name, body) => send("PATCH", `${pathOf(name)}/settings`, { body }),
    get: (name) => send("GET", pathOf(name)),
    async install(folder, options) {
      const { approval = null, ...installed } = await submit<Installed>("/modules/install", folder, options);
      return { approval, ...installed };
    },
    test: (folder, options) => submit("/modules/test", folder, options),
    review: (name, query) => send("GET", `${pathOf(name)}/review`, { query }),
    rollback: (name, body) => send("POST", `${pathOf(name)}/rollback`, { body }),
    disable: (name) => send("POST", `${pathOf(name)}/disable`),
    enable: (name) => send("POST", `${pathOf(name)}/enable`),
    delete: (name) => send("DELETE", pathOf(name)),
  };
}
