from kernelgold.pipeline.wiring import Pipeline

pipeline = Pipeline(workflow, config, rules, checkpoints)


wildcard_constraints:
    family="[^/]+",
    case="[^/]+",
    kernel="[^/]+",


include: "rules/golden.smk"
include: "rules/build.smk"
include: "rules/run.smk"
include: "rules/check.smk"
include: "rules/search.smk"
include: "rules/report.smk"
include: "rules/aliases.smk"


pipeline.session.internals.count_slots_of_runs(pipeline.run.slots)


onsuccess:
    pipeline.session.on_success()


onerror:
    pipeline.session.on_error()
