$schema: https://json-schema.org/draft/2020-12/schema
title: kernelgold config
description: docs/config.md explains each key. A case's fields are checked against its family.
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
        sheet: {type: string, minLength: 1}
        cases: &patterns
          type: [string, array]
          items: {type: string, minLength: 1}
        dtype: *patterns
        at_most: {type: integer, minimum: 1, maximum: 4294967295}
        watch: &paths
          type: array
          items: {type: string, minLength: 1}
  cases:
    description: for each family, mappings of fields, case names and case sheets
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
    description: for each family or pattern of families, its kernels by name
    type: object
    additionalProperties:
      type: object
      additionalProperties:
        type: object
        additionalProperties: false
        properties:
          source: {type: string, minLength: 1}
          target: {type: string, minLength: 1}
          cmake_args: &words
            type: array
            items: {type: string}
          also_build: *words
          command: &program
            type: array
            minItems: 1
            items: {type: string}
          function: {type: string, minLength: 1}
          arrays: {enum: [torch, numpy]}
          python: {type: string, minLength: 1}
          guards:
            type: [boolean, object]
            additionalProperties: false
            properties:
              unwritten: {type: boolean}
              bounds: {type: boolean}
              inputs: {type: boolean}
              second_call: {type: boolean}
              other_shape: {type: boolean}
          padded_strides: {type: boolean}
          layouts:
            description: "`all`, or a list of padded, transposed and offset"
            type: [string, array]
            items: {type: string}
          resolves: {type: number, exclusiveMinimum: 0, maximum: 1}
          torch_operations:
            description: those that may compute for the kernel; false for none
            type: [boolean, array]
            items: {type: string, minLength: 1}
          warm_up: {type: integer, minimum: 0, maximum: 100000}
          calls: {type: integer, minimum: 1, maximum: 100000}
          build: *program
          wrapper: *program
          library_path: *paths
          memory_mb: {type: integer, minimum: 0, maximum: 100000000}
          args: *words
          env:
            type: object
            additionalProperties: {type: string}
          setup: {type: string, minLength: 1}
          device: {enum: [cpu, sim, npu, cuda]}
          only:
            description: "`vendor`, a mapping of fields to values or bounds, or a list of those"
          known_failures:
            description: for each pattern of case names, the reason
            type: object
            additionalProperties: {type: string, minLength: 1}
          build_per_case: {type: boolean}
          tuning:
            type: object
            additionalProperties:
              type: [integer, boolean, string, array]
              items: {type: [integer, boolean, string]}
          watch: *paths
          timeout: {type: number, exclusiveMinimum: 0}
          repeat: {type: integer, minimum: 1, maximum: 10000}
          exclusive: {type: boolean}
          time_from_log:
            type: object
            required: [pattern, unit]
            additionalProperties: false
            properties:
              pattern: {type: string, minLength: 1}
              unit: {enum: [ns, us, ms, s]}
          rounding: &rounding
            type: object
            additionalProperties: {type: string}
          judge: &judge
            type: [string, object]
            minProperties: 1
            additionalProperties: false
            properties:
              rtol: {type: number, minimum: 0}
              atol: {type: number, minimum: 0}
          outputs:
            description: by file name, what holds for that output in place of the two keys above
            type: object
            additionalProperties:
              type: object
              additionalProperties: false
              properties:
                rounding: *rounding
                judge: *judge
          arithmetic: {type: object}
          intermediates: {type: string}
          deterministic: {type: boolean}
          ignore_padding: {type: boolean}
          empty_lse:
            description: what the kernel writes as the log-sum-exp of a row that sees no key
            type: string
            enum: ["-inf", "+inf", "inf"]
          dumps: {type: boolean}
          success: {type: string, minLength: 1}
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
