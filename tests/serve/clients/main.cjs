// Scores the JSON records on standard input, and prints the bits of each prediction.
// Usage: node main.cjs PROTO ADDRESS MODEL
const { readFileSync } = require("node:fs");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const { loadSync } = require("@grpc/proto-loader");

async function main(protoPath, address, model) {
  const records = JSON.parse(readFileSync(0, "utf8"));
  const { inference } = grpc.loadPackageDefinition(loadSync(protoPath));
  const client = new inference.GRPCInferenceService(address, grpc.credentials.createInsecure());
  const callMethod = (name, request) => promisify(client[name]).call(client, request);

  const { features } = await callMethod("ModelMetadata", { name: model });
  const inputs = features.map(({ name, datatype }) => {
    const values = records.map((record) => record[name]);
    const contents =
      datatype === "BYTES"
        ? { bytesContents: values.map((text) => Buffer.from(text)) }
        : { fp64Contents: values };
    return { name, datatype, shape: [records.length], contents };
  });
  const { outputs } = await callMethod("ModelInfer", { modelName: model, inputs });
  const predictions = Float64Array.from(outputs[0].contents.fp64Contents);
  console.log(new BigUint64Array(predictions.buffer).join("\n"));
  client.close();
}

main(...process.argv.slice(2));
