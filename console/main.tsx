import "./styles/index.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { createBrowserRouter, RouterProvider } from "react-router";
import { basename } from "./data/api.ts";
import { queryClient } from "./data/hooks.ts";
import { routes } from "./routes.tsx";

createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queryClient}>
    <RouterProvider router={createBrowserRouter(routes, { basename })} />
  </QueryClientProvider>,
);
