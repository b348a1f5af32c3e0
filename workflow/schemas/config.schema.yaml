$schema: https://json-schema.org/draft/2020-12/schema
title: kernelgold config
description: docs/config.md has examples. A case's fields are checked against its family.
type: object
additionalProperties: false
properties:
  operators:
    description: Python files that define operator families, and tasks of test suites, with wildcards
    type: array
    items:
      type: [string, object]
      minLength: 1
      required: [file]
      additionalProperties: false
      properties:
        file: {type: string, minLength: 1}
        sheet: {description: TTK's cases; by default st/*/ttk_kernel*.csv, type: string, minLength: 1}
        cases: &patterns
          description: the ids or names of a task's cases, with wildcards
          type: [string, array]
          items: {type: string, minLength: 1}
        dtype: {<<: *patterns, description: KernelBench's precision; float32 by default}
        at_most:
          description: scales a task's cases down to tensors of so many elements
          type: integer
          minimum: 1
          maximum: 4294967295
        watch: &paths
          description: more files or folders that make its goldens stale
          type: array
          items: {type: string, minLength: 1}
  cases:
    description: >-
      for each family, mappings of fields, case names and case sheets. A mapping may also have `sheet`,
      `worksheet` and `columns`; `model`, `tp` and `ignore_keys`; or `capture`
    type: object
    additionalProperties:
      type: array
  search:
    description: for each family, the fields' values or bounds as in `only`, and `trials`, `seconds` and `seed`
    type: object
    additionalProperties:
      type: object
  captures:
    description: by name, files or folders with tensors that cases can take their inputs from
    type: object
    additionalProperties: {type: string, minLength: 1}
  kernels:
    description: >-
      for each family or pattern of families, its kernels by name. {name} stands for a field or a tuning key
      in target, also_build, cmake_args, args, wrapper and env. The last three also take {rank}, {card},
      {device} and {data}, and every key takes {family} and {task}. Flags are 0 or 1, {{ is a brace, and no
      shell sees the words
    type: object
    additionalProperties:
      type: object
      additionalProperties:
        type: object
        additionalProperties: false
        properties:
          source:
            description: the folder of a CMake project, or the one in which `build` runs
            type: string
            minLength: 1
          target:
            description: the project's executable target
            type: string
            minLength: 1
          cmake_args: &words
            description: >-
              words for cmake. Kernels with the same source, cmake_args and setup share a build tree
            type: array
            items: {type: string}
          also_build:
            description: more targets, such as a plug-in that the program opens and does not link
            <<: *words
          command: &program
            description: a ready program, as a list of words. Paths are looked for in `source` first
            type: array
            minItems: 1
            items: {type: string}
          function:
            description: a Python function, as FILE.py:NAME or module:NAME
            type: string
            minLength: 1
          arrays:
            description: what the function gets; torch by default. Packed dtypes arrive as bytes
            enum: [torch, numpy]
          python:
            description: >-
              another interpreter for the function. It needs Python 3.9 and NumPy, but not kernelgold
            type: string
            minLength: 1
          guards:
            description: >-
              true, false, or each by name. All are on for a function, and for a program on kernelgold.h
            type: [boolean, object]
            additionalProperties: false
            properties:
              unwritten: {type: boolean}
              bounds: {type: boolean}
              inputs: {type: boolean}
              second_call: {type: boolean}
              other_shape: {type: boolean}
          padded_strides:
            description: the timed run itself has the layout `padded`
            type: boolean
          layouts:
            description: >-
              `all`, or a list of padded, transposed and offset. Each is one more run, which is not timed
            type: [string, array]
            items: {type: string}
          resolves:
            description: the run is INCONCLUSIVE unless an error of scale of this size would have failed
            type: number
            exclusiveMinimum: 0
            maximum: 1
          torch_operations:
            description: >-
              the torch operations that may compute for a function, with wildcards; false for none.
              Allocating, viewing and plain copying do not count. Where they cannot be watched, as in torch
              2.5, a pass is INCONCLUSIVE
            type: [boolean, array]
            items: {type: string, minLength: 1}
          warm_up:
            description: calls before the timed ones, for a function or kernelgold.h
            type: integer
            minimum: 0
            maximum: 100000
          calls:
            description: timed calls in one process. A suite's solution has 5 by default
            type: integer
            minimum: 1
            maximum: 100000
          build:
            description: the project's own build script, with `source` and either `command` or `function`
            <<: *program
          wrapper:
            description: words put before every rank, such as valgrind or msprof. Its exit status counts
            <<: *program
          library_path:
            description: folders with libraries that the program loads
            <<: *paths
          memory_mb:
            description: >-
              memory for each rank, on top of the tensors and of 30 MB for a CMake target, 300 MB for any
              other kernel, and 500 MB on a card
            type: integer
            minimum: 0
            maximum: 100000000
          args:
            description: added to the family's own arguments
            <<: *words
          env:
            description: added to the environment
            type: object
            additionalProperties: {type: string}
          setup:
            description: >-
              a script that bash sources before building and running, such as CANN's set_env.sh. It must end
              with status 0. What it starts in the background is ended
            type: string
            minLength: 1
          device:
            description: cpu by default; sim is the vendor's simulator. It also picks the default arithmetic
            enum: [cpu, sim, npu, cuda]
          only:
            description: >-
              the cases that the kernel takes: `vendor`, a mapping of fields to values or to {min, max,
              multiple_of}, or a list of those. A bound is a number, a field or a tuning key
          known_failures:
            description: >-
              for each pattern of case names, the reason. Such a failure does not fail the invocation
            type: object
            additionalProperties: {type: string, minLength: 1}
          build_per_case:
            description: the shapes are compiled in, so each case has its own build
            type: boolean
          tuning:
            description: >-
              values that change the kernel and not the data. Lists sweep, into at most 1,000 kernels. tfa has
              cube_s0 (128 if it divides s0, else s0) and qk_preload (4)
            type: object
            additionalProperties:
              type: [integer, boolean, string, array]
              items: {type: [integer, boolean, string]}
          watch:
            description: more files or folders that make the kernel stale
            <<: *paths
          timeout:
            description: seconds for a run, without the wait for cards; 300 by default
            type: number
            exclusiveMinimum: 0
          repeat:
            description: runs for each case. All must pass
            type: integer
            minimum: 1
            maximum: 10000
          exclusive:
            description: each run has the machine to itself
            type: boolean
          time_from_log:
            description: >-
              the pattern has one group. Each rank's last match counts, and the slowest rank gives the time
            type: object
            required: [pattern, unit]
            additionalProperties: false
            properties:
              pattern: {type: string, minLength: 1}
              unit: {enum: [ns, us, ms, s]}
          rounding: &rounding
            description: >-
              the kernel's format at each of the family's places: float16, bfloat16, float32 or a quantised
              one
            type: object
            additionalProperties: {type: string}
          judge: &judge
            description: >-
              kernelgold, vendor, or a tolerance |output - ref| <= atol + rtol * |ref|. A wrong size or a NaN
              still fails. Copied integers and top-k indices get no tolerance
            type: [string, object]
            minProperties: 1
            additionalProperties: false
            properties:
              rtol: {type: number, minimum: 0}
              atol: {type: number, minimum: 0}
          outputs:
            description: >-
              `rounding` and `judge` for single outputs, by file name, with wildcards
            type: object
            additionalProperties:
              type: object
              additionalProperties: false
              properties:
                rounding: *rounding
                judge: *judge
          arithmetic:
            description: what the hardware may do besides IEEE arithmetic; see docs/cards.md
            type: object
          intermediates:
            description: >-
              bfloat16 or float16, to which a mixed-precision kernel may round. It needs a plain reference
            type: string
          deterministic:
            description: repeats must be bit-exact with each other. `repeat` is then at least 2
            type: boolean
          ignore_padding:
            description: skips dispatch's rows after the last one received
            type: boolean
          empty_lse:
            description: >-
              what the kernel writes as the log-sum-exp of a row that sees no key; -inf by default
            type: string
            enum: ["-inf", "+inf", "inf"]
          dumps:
            description: >-
              each <stem>_out.bin has the layout of the golden <stem>.bin, so a tfa failure can name the first
              stage that differs. Dumps never decide. Off by default, since the vendor's dumps are ring
              buffers
            type: boolean
          success:
            description: >-
              a regular expression. A program that writes no file passes if it exits 0, and every rank that
              prints anything prints this. Reports mark that verdict as the program's own
            type: string
            minLength: 1
  devices:
    description: the cards that may be leased
    type: object
    additionalProperties: false
    properties:
      npu: &cards
        type: array
        uniqueItems: true
        items: {type: integer, minimum: 0}
      cuda: *cards
