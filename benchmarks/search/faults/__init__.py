"""Each kernel here is right on an ordinary case. Its docstring says when it is wrong."""
