import { NotifyStatus, NotifyTest } from "../../../proto/api/notify.ts";
import { authorOf } from "../../core/auth/identity.ts";
import type { Notifier } from "../../notify/notifier.ts";
import { type Route, route } from "../route.ts";
import { listOf } from "./resources.ts";

export function notifyRoutes(notifier: Notifier): Route[] {
  return [
    route({
      id: "notify.list",
      method: "GET",
      path: "/notify",
      summary: "List the notify rules, with what each has yet to deliver",
      needs: "person",
      reply: listOf(NotifyStatus),
      answer: async ({ workspace }) => ({ items: await notifier.list(workspace) }),
    }),
    route({
      id: "notify.test",
      method: "POST",
      path: "/notify/test",
      summary: "Send a test notice by every rule, and say how each went",
      needs: "admin",
      reply: listOf(NotifyTest),
      answer: async ({ workspace, identity }) => ({ items: await notifier.test(workspace, authorOf(identity)) }),
    }),
  ];
}
