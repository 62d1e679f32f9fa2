// What is the latency at a given rate?
import { fixedRate } from "./common.js";

export { setup, classify as default } from "./common.js";
export const options = fixedRate(10, "1m");
