import { useSearchParams } from "react-router";

/** The URL's `?step=`. Choosing another replaces it, so that Back leaves the page and does not retrace each step. */
export function useChosenStep(): [string | undefined, (step: string) => void] {
  const [search, setSearch] = useSearchParams();
  const choose = (step: string): void =>
    setSearch({ ...Object.fromEntries(search), step }, { replace: true, preventScrollReset: true });
  return [search.get("step") ?? undefined, choose];
}
