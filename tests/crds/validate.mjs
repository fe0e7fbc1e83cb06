// Reads a JSON list of custom resources, and prints a JSON list of what their schemas reject.
import { readFileSync } from "node:fs";

const PACKAGES = {
  "extensions.istio.io": "istio",
  "networking.istio.io": "istio",
  "gateway.envoyproxy.io": "envoy-gateway",
  "gateway.networking.k8s.io": "gateway-api",
  "monitoring.coreos.com": "prometheus-operator",
};

const isObject = (value) => typeof value === "object" && value !== null;

// The validators let unknown fields pass, so note which fields they ask each object for.
function watch(value, asked) {
  if (!isObject(value)) return value;
  return new Proxy(value, {
    get(target, key) {
      asked.set(target, (asked.get(target) ?? new Set()).add(key));
      return watch(target[key], asked);
    },
  });
}

// An object of which they ask nothing is free-form.
function* unknown(value, asked, path) {
  for (const [key, inner] of asked.has(value) ? Object.entries(value) : []) {
    if (asked.get(value).has(key)) yield* unknown(inner, asked, `${path}/${key}`);
    else yield `${path}/${key} is unknown`;
  }
}

const problems = [];
for (const resource of JSON.parse(readFileSync(0, "utf8"))) {
  const { apiVersion, kind } = resource;
  const name = `@kubernetes-models/${PACKAGES[apiVersion.split("/")[0]]}/${apiVersion}/${kind}`;
  const asked = new Map();
  try {
    (await import(name))[kind].prototype.validate.call(watch(resource, asked));
    problems.push(...unknown(resource.spec, asked, `${kind}: spec`));
  } catch (error) {
    problems.push(`${kind}: ${error.message}`);
  }
}
console.log(JSON.stringify(problems));
