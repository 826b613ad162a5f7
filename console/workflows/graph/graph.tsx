import "@xyflow/react/dist/base.css";
import "./graph.css";
import { MiniMap, Panel, ReactFlow, type ReactFlowInstance, ViewportPortal } from "@xyflow/react";
import {
  type KeyboardEvent,
  type ReactNode,
  useEffect,
  useEffectEvent,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import { Button } from "../../ui/button.tsx";
import { type ShownStep, toneOfStep } from "../steps.ts";
import { type Layout, layOut, neighbourOf, type Point, pathOf, STEP_HEIGHT, STEP_WIDTH } from "./layout.ts";
import { nodeTypes, type StepNode } from "./step-node.tsx";

const MARGIN = 24;
const READABLE_ZOOM = 0.6;
const CLOSE_ZOOM = 0.85;
const STEPS_FOR_A_MAP = 20;
const SIZE = { width: STEP_WIDTH, height: STEP_HEIGHT };
const ARROWS: Readonly<Record<string, readonly [across: number, down: number]>> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
/** The graph is only looked at, and the wheel scrolls the page. */
const STILL = {
  nodesDraggable: false,
  nodesConnectable: false,
  nodesFocusable: false,
  elementsSelectable: false,
  disableKeyboardA11y: true,
  zoomOnScroll: false,
  zoomOnDoubleClick: false,
  preventScrolling: false,
  panActivationKeyCode: null,
  proOptions: { hideAttribution: true },
};

type Flow = ReactFlowInstance<StepNode>;

function zoomToFit({ bounds }: Layout, { clientWidth, clientHeight }: HTMLElement): number {
  return Math.min(1, (clientWidth - 2 * MARGIN) / bounds.width, (clientHeight - 2 * MARGIN) / bounds.height);
}

/** Brings a point as near to the middle as it can be with no room wasted. */
function look(flow: Flow, { bounds }: Layout, frame: HTMLElement, at: Point, zoom: number): void {
  const within = (wanted: number, start: number, length: number, room: number): number => {
    const half = Math.min(length, (room - 2 * MARGIN) / zoom) / 2;
    return Math.min(Math.max(wanted, start + half), start + length - half);
  };
  const { clientWidth, clientHeight } = frame;
  const x = clientWidth / 2 - zoom * within(at.x, bounds.x, bounds.width, clientWidth);
  const y = clientHeight / 2 - zoom * within(at.y, bounds.y, bounds.height, clientHeight);
  void flow.setViewport({ x, y, zoom });
}

interface GraphProps {
  /** Only their statuses may change. For other steps, give the graph another `key`. */
  readonly steps: readonly ShownStep[];
  readonly selected: string;
  onSelect(step: string): void;
}

/** One stop for Tab, in which the arrow keys go from step to step. */
export function Graph({ steps, selected, onSelect }: GraphProps): ReactNode {
  const [layout] = useState(() => layOut(steps));
  const [flow, setFlow] = useState<Flow>();
  const frame = useRef<HTMLDivElement>(null);
  const boxOf = (id: string): HTMLElement | null | undefined =>
    frame.current?.querySelector(`[data-step="${CSS.escape(id)}"]`);
  const lookAt = (id: string, zoom: number): void =>
    flow && look(flow, layout, frame.current as HTMLElement, layout.places.get(id) as Point, zoom);
  const wholeZoom = (): number => zoomToFit(layout, frame.current as HTMLElement);

  function reveal(id: string): void {
    const [box, room] = [boxOf(id)?.getBoundingClientRect(), frame.current?.getBoundingClientRect()];
    if (!flow || !box || !room) return;
    if (box.left < room.left || box.right > room.right || box.top < room.top || box.bottom > room.bottom)
      lookAt(id, flow.getZoom());
  }
  const begin = useEffectEvent(() => lookAt(selected, wholeZoom() >= READABLE_ZOOM ? wholeZoom() : CLOSE_ZOOM));
  const follow = useEffectEvent(reveal);
  useLayoutEffect(() => {
    let width = 0;
    const observer = new ResizeObserver(([entry]) => {
      if (entry?.contentRect.width !== width) begin();
      width = entry?.contentRect.width ?? 0;
    });
    if (flow) observer.observe(frame.current as HTMLElement);
    return () => observer.disconnect();
  }, [flow]);
  useEffect(() => follow(selected), [selected]);

  function walk(event: KeyboardEvent): void {
    const from = (event.target as HTMLElement).dataset.step;
    const arrow = ARROWS[event.key];
    if (!from || !arrow || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = neighbourOf(layout, from, ...arrow) ?? from;
    boxOf(next)?.focus({ preventScroll: true });
    if (next !== from) onSelect(next);
  }

  const nodes = useMemo(
    () =>
      steps.map((step): StepNode => {
        const { x, y } = layout.places.get(step.id) as Point;
        const data = { step, isSelected: step.id === selected };
        return { id: step.id, type: "step", position: { x: x - STEP_WIDTH / 2, y }, ...SIZE, measured: SIZE, data };
      }),
    [layout, steps, selected],
  );
  const allWires = useMemo(() => pathOf(layout.wires), [layout]);
  const ownWires = pathOf(layout.wires.filter(({ from, to }) => from === selected || to === selected));

  return (
    <div className="graph" ref={frame}>
      <ReactFlow
        {...{ nodes, nodeTypes, ...STILL }}
        aria-label="Steps. The arrow keys go from one to the next."
        minZoom={Math.min(0.2, 300 / layout.bounds.height, 200 / layout.bounds.width)}
        maxZoom={1.5}
        onInit={setFlow}
        onNodeClick={(_, { id }) => onSelect(id)}
        onKeyDown={walk}
        onFocus={({ target }) => target.dataset.step && reveal(target.dataset.step)}
      >
        <ViewportPortal>
          <svg className="wires" aria-hidden="true">
            <path d={allWires} />
            <path d={ownWires} className="own" />
          </svg>
        </ViewportPortal>
        <Panel position="bottom-left" className="row">
          <Button aria-label="Zoom in" onClick={() => flow?.zoomIn()}>
            +
          </Button>
          <Button aria-label="Zoom out" onClick={() => flow?.zoomOut()}>
            −
          </Button>
          <Button onClick={() => lookAt(selected, wholeZoom())}>Fit</Button>
        </Panel>
        {steps.length > STEPS_FOR_A_MAP && (
          <MiniMap<StepNode>
            pannable
            className="minor"
            ariaLabel="Map of all steps"
            nodeClassName={({ data }) => toneOfStep(data.step.status)}
          />
        )}
      </ReactFlow>
    </div>
  );
}
