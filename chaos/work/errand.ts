/** The workflows of a run, and the paths by which the public upstream's record is matched to them. */
export const ERRAND = "errand";
/** Added, asked for over and over, and never approved. */
export const UNAPPROVED = "unapproved";

/** For each step that acts outside. */
export function effectPath(step: string, run: string): string {
  return `/effects/${step}/${run}`;
}

const post = (step: string): object => ({
  tool: "http.request",
  with: { connection: "api", method: "POST", path: effectPath(step, "${{ run.id }}") },
});

export const WORKFLOWS = [
  {
    name: ERRAND,
    steps: {
      direct: post("direct"),
      relayed: { tool: "courier.send", with: { path: effectPath("relayed", "${{ run.id }}") } },
      shifty: { tool: "http.request", with: { connection: "shifty", path: "/" }, onError: "continue" },
      ask: { needs: ["direct", "relayed"], decision: "${{ run.id }}" },
      gated: { needs: ["ask"], ...post("gated") },
    },
  },
  { name: UNAPPROVED, steps: { gated: post("gated") } },
];
