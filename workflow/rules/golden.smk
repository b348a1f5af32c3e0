rule golden:
    input:
        awaited=pipeline.golden.builds_on_a_cluster,
        stale=pipeline.golden.when_stale,
    output:
        directory("results/{family}/{case}/golden"),
    log:
        "results/{family}/{case}/golden.log",
    priority: pipeline.golden.priority
    threads: pipeline.golden.needs("threads")
    resources:
        mem_mb=pipeline.golden.needs("mem_mb"),
        disk_mb=pipeline.golden.needs("disk_mb"),
        gres=pipeline.golden.npus,
    params:
        step=pipeline.step,
        reason=pipeline.golden.reason,
    message:
        "golden {wildcards.family}/{wildcards.case}: {params.reason}"
    shell:
        "KERNELGOLD_THREADS={threads} {params.step} golden {wildcards.family} {wildcards.case} --log {log}"
