description: Tables 2, 3 and 4 of the identifier paper
experiments: [paper-table-2, paper-table-3, paper-table-4]
