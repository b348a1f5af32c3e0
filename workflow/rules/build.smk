# A checkpoint, since a rebuild that gives the same program leaves its runs as they are.
checkpoint build:
    input:
        stale=pipeline.build.when_stale,
    output:
        update("results/build/{tree}/programs.json"),
    log:
        "results/build/{tree}.log",
    wildcard_constraints:
        tree=r"\w+-[0-9a-f]+",
    priority: 2
    localrule: True
    threads: pipeline.build.needs("threads")
    resources:
        mem_mb=pipeline.build.needs("mem_mb"),
    params:
        step=pipeline.step,
        reason=pipeline.build.reason,
    message:
        "build {wildcards.tree}: {params.reason}"
    shell:
        "KERNELGOLD_THREADS={threads} {params.step} build {wildcards.tree} --log {log}"
