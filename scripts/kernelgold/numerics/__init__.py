"""Number formats, tensors as files, and the error of a right kernel."""
