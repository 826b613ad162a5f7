import { Connection } from "../../../proto/api/admin.ts";
import { BegunLogin, LoginCallback, NewLogin } from "../../../proto/config/login.ts";
import { authorOf } from "../../core/auth/identity.ts";
import { setLogin, viewOfConnection } from "../../core/resources/connections.ts";
import { existing } from "../../core/resources/resource.ts";
import type { Store } from "../../core/store/store.ts";
import type { ConnectionLogins } from "../../sign-in/connection-logins.ts";
import { type Route, route } from "../route.ts";

/** A login is no part of what pcx.yaml declares, so these work on the file's connections too. */
export function connectionLoginRoutes({ documents }: Store, logins: ConnectionLogins): Route[] {
  return [
    route({
      id: "connection.beginLogin",
      method: "POST",
      path: "/connections/:name/login",
      summary: "Begin to log a connection in to its API by OAuth, and give the URL for a person to open",
      needs: "admin",
      body: NewLogin,
      reply: BegunLogin,
      answer: (request) => logins.begin(request, authorOf(request.identity), request.body.redirectUri),
    }),
    route({
      id: "connection.finishLogin",
      method: "PUT",
      path: "/connections/:name/login",
      summary: "Finish a login that you began, and store its tokens",
      needs: "admin",
      body: LoginCallback,
      reply: Connection,
      async answer(request) {
        await logins.finish(request, authorOf(request.identity), request.body.url);
        return viewOfConnection(documents, existing(documents, "connection", request));
      },
    }),
    route({
      id: "connection.logout",
      method: "DELETE",
      path: "/connections/:name/login",
      summary: "Forget a connection's login. The issuer is not told",
      needs: "admin",
      answer: (request) =>
        request.change(`log out of connection ${request.name}`, (transaction) =>
          setLogin(transaction, existing(transaction.documents, "connection", request), undefined),
        ),
    }),
  ];
}
