import { type ReactNode, useEffect } from "react";
import type { SignInMethods } from "../../proto/api/session.ts";
import { send } from "../data/api.ts";
import { useAction, useFilters, useRead } from "../data/hooks.ts";
import { Form } from "../forms/form.tsx";
import logo from "../shell/logo.svg";
import { Button } from "../ui/button.tsx";
import { TextField } from "../ui/inputs.tsx";
import { ErrorNotice } from "../ui/states.tsx";

/** Allows only pages of this console, so that `next` cannot be used as an open redirect. */
function destinationOf(next = ""): string {
  return next.startsWith("/console/") ? next : "/console/";
}

export default function SignIn(): ReactNode {
  const [filters] = useFilters();
  const next = destinationOf(filters.next);
  const methods = useRead(["methods"], () => send<SignInMethods>("GET", "/session/methods"), { everyMs: false });
  const { mutate, error, isPending } = useAction((body: { token: string } | { code: string }) =>
    send("POST", "/session", { body }).then(() => location.replace(next)),
  );
  const refusal = methods.data?.refusal;

  useEffect(() => {
    function redeem(): void {
      const code = new URLSearchParams(location.hash.slice(1)).get("code");
      if (!code) return;
      history.replaceState(history.state, "", location.pathname + location.search);
      mutate({ code });
    }
    redeem();
    // A link pasted over this page changes only the fragment.
    addEventListener("hashchange", redeem);
    return () => removeEventListener("hashchange", redeem);
  }, [mutate]);

  return (
    <main className="sign-in stack">
      <title>Sign in · pcx</title>
      <img src={logo} alt="" width={36} height={36} />
      <h1>Sign in to pcx</h1>
      <ErrorNotice error={error ?? (refusal ? { message: refusal } : null)} />
      {methods.data?.oidc && (
        <a className="button primary" href={`/api/v1/session/oidc?${new URLSearchParams({ next })}`}>
          Sign in with your organization
        </a>
      )}
      <Form onSubmit={({ token = "" }) => mutate({ token })}>
        <TextField
          label="Token"
          name="token"
          type="password"
          required
          hint={
            <>
              A person's token. Or run <code>pcx console</code> for a link.
            </>
          }
        />
        <Button type="submit" kind={methods.data?.oidc ? "plain" : "primary"} busy={isPending}>
          Sign in
        </Button>
      </Form>
    </main>
  );
}
