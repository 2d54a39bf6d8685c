description: Ten pixel permutations of MNIST, with the defaults
tasks: {dataset: mnist, permute: 10}
seeds: 5
evaluation: {routings: [oracle, inferred]}
