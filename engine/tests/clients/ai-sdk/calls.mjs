// Asks for a typed answer, a stream and a tool loop, and prints what came. Usage: calls.mjs URL KEY MODEL

import { createOpenAI } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, apiKey, name] = process.argv.slice(2);
let lastBody;
const keepingBody = (url, request) => ((lastBody = request.body), fetch(url, request));
const model = createOpenAI({ baseURL, apiKey, fetch: keepingBody })(name);
const place = z.object({ city: z.enum(["Tokyo"]) });
const asked = { model, temperature: 0, maxOutputTokens: 100, maxRetries: 0, prompt: "What is the weather in Tokyo?" };

const typed = await generateText({ ...asked, output: Output.object({ schema: place }) });

let streamed = "";
for await (const piece of streamText({ ...asked, output: Output.object({ schema: place }) }).textStream) streamed += piece;

const loop = await generateText({
  ...asked,
  tools: { weather: tool({ description: "Today's weather", inputSchema: place, execute: async () => "Rain, 12 C." }) },
  stopWhen: stepCountIs(2),
  prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber ? "none" : "required" }),
});

console.log(
  JSON.stringify({
    typed: typed.output,
    streamed: JSON.parse(streamed),
    called: loop.steps[0].toolCalls[0].input,
    answer: loop.text,
    steps: loop.steps.length,
    sentBack: JSON.parse(lastBody).input.map((item) => item.type ?? item.role),
  }),
);
