# Fails unless the case's runs passed. With `update`, Snakemake keeps the report that says why.
rule report:
    input:
        verdicts=pipeline.report.after("check"),
        awaited=pipeline.report.build,
        stale=pipeline.report.when_stale,
    output:
        update("results/{family}/{case}/report.txt"),
    log:
        "results/{family}/{case}/report.log",
    localrule: True
    params:
        step=pipeline.step,
    message:
        "fail unless {wildcards.family}/{wildcards.case} passed"
    shell:
        "{params.step} report {wildcards.family} {wildcards.case} --log {log}"


rule summarise:
    input:
        pipeline.verdicts,
    output:
        table=report("results/summary.csv", category="kernelgold"),
        junit="results/junit.xml",
        page=report("results/index.html", category="kernelgold"),
    log:
        "results/.state/summarise.log",
    localrule: True
    params:
        step=pipeline.step,
    message:
        "write the reports and summaries"
    shell:
        "{params.step} summarise --log {log}"


rule gate:
    input:
        summaries=rules.summarise.output,
        stale=pipeline.unless_settled,
    output:
        "results/passed.txt",
    log:
        "results/.state/gate.log",
    localrule: True
    params:
        step=pipeline.step,
    message:
        "fail unless all runs passed"
    shell:
        "{params.step} gate --log {log}"
