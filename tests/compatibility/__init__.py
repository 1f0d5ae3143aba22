"""Pins on the public and stored names, which users' programs and existing files depend on.

The tests observe commands, HTTP responses and written files, so they do not depend on internal names. After an
intended change, run them with UPDATE_SNAPSHOTS=1 and review the diff of `snapshots/`.
"""
