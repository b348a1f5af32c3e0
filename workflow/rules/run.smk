rule run:
    input:
        golden=pipeline.run.after("golden"),
        programs=pipeline.run.build,
        stale=pipeline.run.when_stale,
    output:
        directory("results/{family}/{case}/runs/{kernel}/output"),
    log:
        "results/{family}/{case}/runs/{kernel}/run.log",
    priority: pipeline.run.priority
    threads: pipeline.run.needs("threads")
    resources:
        mem_mb=pipeline.run.needs("mem_mb"),
        disk_mb=pipeline.run.needs("disk_mb"),
        gres=pipeline.run.npus,
        gpu=pipeline.run.gpus,
    params:
        step=pipeline.step,
        reason=pipeline.run.reason,
    message:
        "run {wildcards.family}/{wildcards.case} on {wildcards.kernel}: {params.reason}"
    shell:
        "KERNELGOLD_THREADS={threads} {params.step} run {wildcards.family} {wildcards.case} {wildcards.kernel} --log {log}"
