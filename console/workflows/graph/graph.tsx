import { useSearchParams } from "react-router";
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
import { type StepView, statusOf, toneOfStep } from "../steps.ts";
import { type Layout, layOut, neighbourOf, type Point, STEP_HEIGHT, STEP_WIDTH, svgPath } from "./layout.ts";
import { nodeTypes, type StepNode } from "./step-node.tsx";

const MARGIN = 24;
/** Kept clear at the bottom, so that the zoom buttons cover no step. */
const BUTTONS_HEIGHT = 40;
const READABLE_ZOOM = 0.6;
const CLOSE_ZOOM = 0.85;
const MAX_STEPS_WITHOUT_MINIMAP = 20;
const SIZE = { width: STEP_WIDTH, height: STEP_HEIGHT };
const ARROWS: Readonly<Record<string, readonly [across: number, down: number]>> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
/** The graph cannot be edited, and the wheel scrolls the page. */
const READ_ONLY = {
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

function zoomToFit({ width, height }: Layout, { clientWidth, clientHeight }: HTMLElement): number {
  return Math.min(1, (clientWidth - 2 * MARGIN) / width, (clientHeight - BUTTONS_HEIGHT - 2 * MARGIN) / height);
}

/** Centres the view on a point, as far as it can without showing empty space beyond the graph. */
function centreOn(flow: Flow, { width, height }: Layout, frame: HTMLElement, at: Point, zoom: number): void {
  const clamp = (wanted: number, length: number, room: number): number => {
    const half = Math.min(length, (room - 2 * MARGIN) / zoom) / 2;
    return Math.min(Math.max(wanted, half), length - half);
  };
  const { clientWidth } = frame;
  const clientHeight = frame.clientHeight - BUTTONS_HEIGHT;
  const x = clientWidth / 2 - zoom * clamp(at.x, width, clientWidth);
  const y = clientHeight / 2 - zoom * clamp(at.y, height, clientHeight);
  void flow.setViewport({ x, y, zoom });
}

/** The URL's `?step=`. Choosing another replaces it, so that Back leaves the page and does not retrace each step. */
export function useSelectedStep(): [string | undefined, (step: string) => void] {
  const [search, setSearch] = useSearchParams();
  const choose = (step: string): void =>
    setSearch({ ...Object.fromEntries(search), step }, { replace: true, preventScrollReset: true });
  return [search.get("step") ?? undefined, choose];
}

interface GraphProps {
  /** Only their statuses may change. For other steps, give the graph another `key`. */
  readonly steps: readonly StepView[];
  readonly selected: string;
  onSelect(step: string): void;
}

/** The graph is a single Tab stop. The arrow keys move between its steps. */
export function Graph({ steps, selected, onSelect }: GraphProps): ReactNode {
  const [layout] = useState(() => layOut(steps));
  const [flow, setFlow] = useState<Flow>();
  const frame = useRef<HTMLDivElement>(null);
  const boxOf = (id: string): HTMLElement | null | undefined =>
    frame.current?.querySelector(`[data-step="${CSS.escape(id)}"]`);
  const centreStep = (id: string, zoom: number): void =>
    flow && centreOn(flow, layout, frame.current as HTMLElement, layout.positions.get(id) as Point, zoom);
  const fitZoom = (): number => zoomToFit(layout, frame.current as HTMLElement);

  function reveal(id: string): void {
    const [box, room] = [boxOf(id)?.getBoundingClientRect(), frame.current?.getBoundingClientRect()];
    if (!flow || !box || !room) return;
    if (box.left < room.left || box.right > room.right || box.top < room.top || box.bottom > room.bottom)
      centreStep(id, flow.getZoom());
  }
  const resetView = useEffectEvent(() => centreStep(selected, fitZoom() >= READABLE_ZOOM ? fitZoom() : CLOSE_ZOOM));
  const follow = useEffectEvent(reveal);
  useLayoutEffect(() => {
    let width = 0;
    const observer = new ResizeObserver(([entry]) => {
      if (entry?.contentRect.width !== width) resetView();
      width = entry?.contentRect.width ?? 0;
    });
    if (flow) observer.observe(frame.current as HTMLElement);
    return () => observer.disconnect();
  }, [flow]);
  useEffect(() => follow(selected), [selected]);

  function moveByArrowKey(event: KeyboardEvent): void {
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
        const { x, y } = layout.positions.get(step.id) as Point;
        const data = { step, isSelected: step.id === selected };
        return { id: step.id, type: "step", position: { x: x - STEP_WIDTH / 2, y }, ...SIZE, measured: SIZE, data };
      }),
    [layout, steps, selected],
  );
  const allEdges = useMemo(() => svgPath(layout.edges), [layout]);
  const selectedEdges = svgPath(layout.edges.filter(({ from, to }) => from === selected || to === selected));

  return (
    <div className="graph" ref={frame}>
      <ReactFlow
        {...{ nodes, nodeTypes, ...READ_ONLY }}
        aria-label="Steps. The arrow keys go from one to the next."
        minZoom={Math.min(0.2, 300 / layout.height, 200 / layout.width)}
        maxZoom={1.5}
        onInit={setFlow}
        onNodeClick={(_, { id }) => onSelect(id)}
        onKeyDown={moveByArrowKey}
        onFocus={({ target }) => target.dataset.step && reveal(target.dataset.step)}
      >
        <ViewportPortal>
          <svg className="edges" aria-hidden="true">
            <path d={allEdges} />
            <path d={selectedEdges} className="selected" />
          </svg>
        </ViewportPortal>
        <Panel position="bottom-left" className="row">
          <Button aria-label="Zoom in" onClick={() => flow?.zoomIn()}>
            +
          </Button>
          <Button aria-label="Zoom out" onClick={() => flow?.zoomOut()}>
            −
          </Button>
          <Button onClick={() => centreStep(selected, fitZoom())}>Fit</Button>
        </Panel>
        {steps.length > MAX_STEPS_WITHOUT_MINIMAP && (
          <MiniMap<StepNode>
            pannable
            className="minor"
            ariaLabel="Map of all steps"
            nodeClassName={({ data }) => toneOfStep(statusOf(data.step))}
          />
        )}
      </ReactFlow>
    </div>
  );
}
