/** What the HTTP API says of boards. */
import { z } from "zod";
import { PageQuery } from "./paging.ts";
import { TASK_STATUSES } from "./task-statuses.ts";

const Signed = { author: z.string(), at: z.string() };

export const Board = z.object({ name: z.string(), description: z.string(), ...Signed });
export type Board = z.infer<typeof Board>;

export const Task = z.object({
  id: z.string(),
  board: z.string(),
  title: z.string(),
  description: z.string(),
  status: z.enum(TASK_STATUSES),
  assignee: z.string(),
  commit: z.string(),
  ...Signed,
  updatedBy: z.string(),
  updatedAt: z.string(),
  revision: z.number(),
});
export type Task = z.infer<typeof Task>;

/** A comment or a decision. */
export const Note = z.object({ id: z.string(), text: z.string(), task: z.string(), ...Signed });
export type Note = z.infer<typeof Note>;

export const TaskDetail = z.object({
  task: Task,
  comments: z.array(Note),
  next: z.string().optional().describe("The `after` of the next page of comments."),
});
export type TaskDetail = z.infer<typeof TaskDetail>;

export const BoardQuery = PageQuery.extend({ board: z.string() });
export type BoardQuery = z.infer<typeof BoardQuery>;
export const TasksQuery = BoardQuery.extend({ status: Task.shape.status.optional(), assignee: z.string().optional() });
export type TasksQuery = z.infer<typeof TasksQuery>;
export const TaskQuery = BoardQuery.omit({ limit: true });
export type TaskQuery = z.infer<typeof TaskQuery>;
