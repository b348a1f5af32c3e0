# A failing kernel is a result and not a failed job, whose files Snakemake would delete.
rule check:
    input:
        golden=pipeline.check.after("golden"),
        outputs=pipeline.check.after("run"),
        awaited=pipeline.check.build,
        stale=pipeline.check.when_stale,
    output:
        "results/{family}/{case}/runs/{kernel}/verdict.json",
    log:
        "results/{family}/{case}/runs/{kernel}/check.log",
    priority: pipeline.check.priority
    threads: pipeline.check.needs("threads")
    resources:
        mem_mb=pipeline.check.needs("mem_mb"),
        disk_mb=pipeline.check.needs("disk_mb"),
        gres=pipeline.check.npus,
    params:
        step=pipeline.step,
        reason=pipeline.check.reason,
    message:
        "check {wildcards.family}/{wildcards.case} on {wildcards.kernel}: {params.reason}"
    shell:
        "KERNELGOLD_THREADS={threads} {params.step} check {wildcards.family} {wildcards.case} {wildcards.kernel} --log {log}"
