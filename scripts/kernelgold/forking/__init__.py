"""A process that has loaded what is slow to load, and forks itself for each job or rank.

It runs in a function kernel's own interpreter too, so it needs only Python 3.9.
"""
