import { text } from "node:stream/consumers";
import OpenAI from "openai";

const messages = [{ role: "user", content: await text(process.stdin) }];
const reply = await new OpenAI().chat.completions.create({ model: "m", messages });
console.log(reply.choices[0].message.content.trim());
