# A checkpoint, since what it finds becomes a case of the same invocation.
# The name `search` is left to users' own rules.
checkpoint kernel_search:
    input:
        programs=pipeline.search.build,
        stale=pipeline.search.when_stale,
    output:
        "results/{family}/search/{kernel}/search.json",
    log:
        "results/{family}/search/{kernel}/search.log",
    threads: pipeline.search.needs("threads")
    resources:
        mem_mb=pipeline.search.needs("mem_mb"),
        disk_mb=pipeline.search.needs("disk_mb"),
        gres=pipeline.search.npus,
        gpu=pipeline.search.gpus,
    params:
        step=pipeline.step,
        reason=pipeline.search.reason,
    message:
        "search {wildcards.family} on {wildcards.kernel}: {params.reason}"
    shell:
        "KERNELGOLD_THREADS={threads} {params.step} search {wildcards.family} {wildcards.kernel} --log {log}"


rule kernel_search_report:
    input:
        outcome=pipeline.search_report.after("check"),
        found=pipeline.search_report.found,
        awaited=pipeline.search_report.build,
        stale=pipeline.search_report.when_stale,
    output:
        update("results/{family}/search/{kernel}/report.txt"),
    log:
        "results/{family}/search/{kernel}/report.log",
    localrule: True
    params:
        step=pipeline.step,
    message:
        "fail unless the search of {wildcards.family} on {wildcards.kernel} passed"
    shell:
        "{params.step} report {wildcards.family} search/{wildcards.kernel} --log {log}"
