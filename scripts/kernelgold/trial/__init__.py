"""A case and a kernel in, a verdict out, on arrays. Every command, rule and pytest call goes through here."""
