# Snakemake reads this profile unless another is named.
keep-going: true
# The workflow locks each study itself, with a lock that a killed run cannot leave behind.
nolock: true
scheduler: greedy
quiet: [rules, host]
