// One round from Node.js, with nothing but the .proto files: node review.js [HOST:PORT]
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const protos = loadSync("fedwarden/v1/detector.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  defaults: true,
  enums: String,
  longs: Number,
});
const { DetectorService } = grpc.loadPackageDefinition(protos).fedwarden.v1;
const address = process.argv[2] ?? "127.0.0.1:50051";
if (!/^(localhost|127(\.\d+){3}|\[::1\]):\d+$/.test(address)) {
  throw new Error(`Will not connect to ${address} without TLS: use grpc.credentials.createSsl.`);
}
const detector = new DetectorService(address, grpc.credentials.createInsecure());

// A model of one tensor. Six clients move it the same way, one the opposite way, one to NaN.
const model = Float32Array.from({ length: 300_000 }, (_, i) => Math.sin(i));
const step = (size) => model.map((w) => w + size * (0.01 + 0.01 * (Math.random() - 0.5)));
const updates = new Map([1, 2, 3, 4, 5, 6].map((i) => [`honest-${i}`, step(1)]));
updates.set("reversed", step(-20)).set("broken", step(NaN));

function review(model, updates) {
  return new Promise((resolve, reject) => {
    const call = detector.reviewAndRepair({ deadline: Date.now() + 300_000 });
    // The correction can name only this model's one tensor. It stays 0 if nothing was repaired.
    const correction = new Float32Array(model.length);
    let ruling;
    call.on("data", ({ header, chunk }) => {
      if (header) ruling = header.ruling;
      else new Uint8Array(correction.buffer).set(chunk.data, chunk.offset);
    });
    call.on("error", reject);
    call.on("end", () => resolve({ ruling, correction }));
    const send = (values) => {
      const bytes = Buffer.from(values.buffer, values.byteOffset, values.byteLength);
      for (let offset = 0; offset < bytes.length; offset += 2 ** 20) {
        call.write({ chunk: { offset, data: bytes.subarray(offset, offset + 2 ** 20) } });
      }
    };
    const manifest = { tensors: [{ name: "w", dtype: "DTYPE_FLOAT32", shape: [model.length] }] };
    call.write({
      header: { federation: "node", requestId: randomUUID(), manifest, updateCount: updates.size },
    });
    send(model);
    for (const [clientId, weights] of updates) {
      call.write({ update: { clientId, numExamples: 100 } });
      send(weights);
    }
    call.end();
  });
}

const { ruling, correction } = await review(model, updates);
const next = model.map((w, i) => w + correction[i]);
for (const { clientId, accepted, reasons, weight, scale, plainWeight } of ruling.verdicts) {
  const share = ruling.enforced ? weight * scale : plainWeight;
  if (share > 0) updates.get(clientId).forEach((w, i) => (next[i] += share * (w - model[i])));
  const why = reasons.map(({ code, message }) => `${code}: ${message}`);
  console.log(clientId, accepted ? "accepted" : "rejected", ...why);
}

const moved = next.reduce((sum, w, i) => sum + w - model[i], 0) / model.length;
console.log(`Mean step: ${moved.toFixed(4)}`);
detector.close();
