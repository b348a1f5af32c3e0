# Snakemake reads this by itself, so that no flag is needed.
cores: all
scheduler: greedy
keep-going: true
# kernelgold has its own lock, which a killed run cannot leave behind.
nolock: true
rerun-incomplete: true
logger: kernelgold
quiet: [reason]
