"""Files, digests, receipts, threads and errors. Nothing here knows of operators or kernels."""
