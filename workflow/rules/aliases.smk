# Other ways to name what the rules make. These run nothing. The file stands as a log, which Snakemake
# accepts as a target, even within another rule's folder.
rule file_in_folder:
    input:
        pipeline.folder_of,
    log:
        "results/{family}/{case}/{folder}/{file}",
    wildcard_constraints:
        folder="golden|runs/[^/]+/output",
        file=".+",
    localrule: True


# `summarise` writes it. As that rule's output, it would clash with a user's rule for the same file.
rule file_beside_summary:
    input:
        pipeline.summary_beside,
    log:
        "results/fastest.csv",
    localrule: True


rule absolute_path:
    input:
        pipeline.relative_path,
    log:
        "{root}/results/{file}",
    wildcard_constraints:
        root="/.*",
        file=".+",
    localrule: True
