// As cross_driver.c, for the module model.wasm. It takes the features and the bytes of one result.

const fs = require("fs");
const [features, resultBytes] = process.argv.slice(2).map(Number);
const [FLOAT64, RAW] = [1, 1];

const model = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("model.wasm"))).exports;
model._initialize();
const input = fs.readFileSync(0);
const stride = 8 * features;
const count = input.length / stride;
const size = model.model_workspace_size(count);
const [rows, scores, workspace] = [input.length, count * resultBytes, size].map(model.malloc);
const memory = Buffer.from(model.memory.buffer);
input.copy(memory, rows);
const writeScores = () => process.stdout.write(Buffer.from(memory.subarray(scores, scores + count * resultBytes)));

let failed = model.model_self_test(workspace, size);
for (let i = 0; i < count; i++)
  failed |= model.model_predict_one(rows + i * stride, FLOAT64, RAW, scores + i * resultBytes);
writeScores();
failed |= model.model_predict_matrix(rows, FLOAT64, stride, 8, count, 0, RAW, scores, workspace, size);
writeScores();
process.exitCode = failed;
