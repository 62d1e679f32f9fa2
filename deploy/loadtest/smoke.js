// Does it answer at all?
import { fixedRate } from "./common.js";

export { setup, classify as default } from "./common.js";
export const options = fixedRate(1, "10s");
