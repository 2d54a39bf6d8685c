tasks: {dataset: "parts:stripes", split: 2}
network: {name: "parts:small", options: {width: 16}}
identifier: parts:NearestMean
steps: 10k
