// An agent on Vercel's AI SDK. Only the three settings of `createOpenAI` know of loopsteer.
//   node agent.js LOOP PROMPT
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";

const [loop, prompt] = process.argv.slice(2);

const gateway = createOpenAI({
  baseURL: process.env.GATEWAY_URL ?? "http://127.0.0.1:8801/v1",
  apiKey: process.env.LOOPSTEER_GATEWAY_TOKEN,
  headers: { "Loopsteer-Loop": loop },
});

let refunds = 0;
const refund = tool({
  description: "Refunds the next open order.",
  inputSchema: jsonSchema({ type: "object", properties: {} }),
  execute: async () => {
    console.log(`refund ${++refunds}`);
    return `refund ${refunds}`;
  },
});

// The loop names the model and sets the limits.
const model = gateway.chat("any");
const { text } = await generateText({ model, prompt, tools: { refund }, stopWhen: stepCountIs(99) });
console.log(text);
