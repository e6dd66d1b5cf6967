# bigclust run pipelines/leiden.yaml --var data=PATH [--var resolution=2] [--var out=DIR]
vars: {resolution: 1.0, out: results/leiden}
input: {path: "${data}"}
model: {method: leiden, resolution: "${resolution}"}
output: ${out}
