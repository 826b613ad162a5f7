import { useSyncExternalStore } from "react";
import { useSession } from "./session.ts";

const listeners = new Set<() => void>();

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/**
 * Text of unfinished work, such as an unsent message. It outlasts its page, until the tab closes or the person signs
 * out, so it is not for secrets. The setter works after the page has gone too.
 */
export function useDraft(name: string): [string, (change: (draft: string) => string) => void] {
  const { person, workspace } = useSession();
  const key = `pcx-draft ${person} ${workspace} ${name}`;
  const read = (): string => sessionStorage.getItem(key) ?? "";
  function write(change: (draft: string) => string): void {
    const draft = change(read());
    if (draft) sessionStorage.setItem(key, draft);
    else sessionStorage.removeItem(key);
    for (const listener of listeners) listener();
  }
  return [useSyncExternalStore(subscribe, read), write];
}
