"""What a step really read and how it found it; and the receipts that say so.

A step depends on the content of each file that it opened, and each link on the way; on the absence of what
it looked for in vain; on where PATH leads; and on the names in each folder that it listed. A file that it
both writes and reads, such as an autotuner's cache, counts as it left it. What another run made counts with
its sources. A file that changes meanwhile leaves the step stale.

The watcher sees where a path leads and not how it was spelled, so after a move both spellings count. So
that AddressSanitizer accepts the preload, ASAN_OPTIONS gains verify_asan_link_order=0.
"""
