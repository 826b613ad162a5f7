import { type ReactNode, useEffect } from "react";
import { useRouteError } from "react-router";
import { messageOf } from "../../proto/failure.ts";
import { Button, LinkButton } from "../ui/button.tsx";
import { Page } from "../ui/page.tsx";
import { Empty } from "../ui/states.tsx";

export function NotFound(): ReactNode {
  return (
    <Page title="No such page">
      <Empty title="Nothing lives at this address" action={<LinkButton to="/">Go to the overview</LinkButton>} />
    </Page>
  );
}

/** The usual cause is that a page's code could not be fetched, because the host was down or has been upgraded. */
export function ErrorPage(): ReactNode {
  const error = useRouteError();
  useEffect(() => reportError(error), [error]);
  return (
    <Page title="This page could not be shown">
      <Empty title="Load it again" action={<Button onClick={() => location.reload()}>Reload</Button>}>
        {messageOf(error)}
      </Empty>
    </Page>
  );
}
