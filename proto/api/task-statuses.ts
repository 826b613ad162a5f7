/** Apart from board.ts, so that the board's process need not load zod. */
export const TASK_STATUSES = ["todo", "doing", "review", "blocked", "done", "cancelled"] as const;
