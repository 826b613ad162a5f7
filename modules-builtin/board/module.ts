import { createBoardModule } from "./index.ts";

createBoardModule().run();
